// Tells the gateway which of a server's requests each call is made for, and what `pg` sends and gets.
// `line.py` reads the messages. In a fork it only says where the server listens, and leads `pg` to the gateway.
(() => {
  if (globalThis.Deno || process.versions.bun || !process.env.RUNOPSY_GATEWAY) return;
  const [net, http, Module, EventEmitter] = ["net", "http", "module", "events"].map(name => require(`node:${name}`));
  const { AsyncLocalStorage, AsyncResource } = require("node:async_hooks");
  const [, gatewayPort, token] = process.env.RUNOPSY_GATEWAY.match(/:(\d+)\/(\w+)$/);
  const { connect } = net.Socket.prototype; // Before `node_sockets.cjs` replaces it.
  const isFork = Boolean(process.env.RUNOPSY_FORK);
  const [MOST_BYTES, MOST_IDLE_BYTES, MOST_ROWS] = [32 << 20, 1 << 20, 100000];
  const name = `${process.pid}x${Math.floor(performance.now() * 1000)}`;
  const visits = new AsyncLocalStorage();
  const VISIT = Symbol("runopsy.visit");
  let [line, sent, counted] = [null, 0, 0];

  function toGateway(socket, door) {
    connect.call(socket, Number(gatewayPort), "127.0.0.1");
    socket.write(`\0${token} ${door} ${name}\n`);
    return socket;
  }

  function tell(message) {
    line ??= toGateway(new net.Socket(), "messages").setNoDelay(true).on("error", () => {}).once("connect", () => line.unref());
    line.write(`${JSON.stringify(message)}\n`);
    sent += 1;
  }

  // The gateway hears of a request only once it makes a call.
  function current() {
    const visit = visits.getStore();
    if (!visit || visit.hasEnded) return 0;
    if (!visit.number) tellRequest(visit);
    return visit.number;
  }

  const tellBody = (visit, chunk) => tell({ kind: "body", request: visit.number, data: chunk.toString("base64") });

  function mark(add) {
    const request = current();
    if (request || sent) add("x-runopsy", `${name} ${sent} ${request}`);
  }

  function around(owner, method, wrapper) {
    const original = owner[method];
    owner[method] = function (...args) {
      return wrapper.call(this, original, args);
    };
  }

  function watchRequest(request, response) {
    const { method, url, rawHeaders: headers, socket } = request;
    const head = { method, url, headers, socket };
    const visit = { head, response, number: 0, body: [], read: 0, reply: [], written: 0, isCut: false, hasEnded: false };
    return (request[VISIT] = response[VISIT] = visit);
  }

  function tellRequest(visit) {
    const { socket, ...head } = visit.head;
    const place = { port: socket.localPort ?? socket.server?.address()?.port ?? 0, scheme: socket.encrypted ? "https" : "http" };
    tell({ kind: "request", request: (visit.number = ++counted), ...head, ...place });
    for (const chunk of visit.body.splice(0)) tellBody(visit, chunk);
    // When the client has left, a program that pipes its reply never ends it.
    visit.response.once("close", () => visit.hasEnded || setTimeout(end, 60000, visit, visit.response).unref());
  }

  function keep(visit, [chunk, encoding]) {
    if (!visit || visit.hasEnded || !(typeof chunk === "string" || chunk instanceof Uint8Array)) return;
    if ((visit.written += chunk.length) > (visit.number ? MOST_BYTES : MOST_IDLE_BYTES)) visit.isCut = true;
    else if (typeof chunk !== "string") visit.reply.push(Buffer.from(chunk));
    else visit.reply.push([chunk, typeof encoding === "string" ? encoding : "utf8"]);
  }

  function end(visit, response) {
    if (visit.number && !visit.hasEnded) {
      const body = Buffer.concat(visit.reply.map(it => (Array.isArray(it) ? Buffer.from(...it) : it)));
      const encoding = response.getHeader("content-encoding") ?? /^content-encoding: (.*)/im.exec(response._header)?.[1];
      const about = { status: response.statusCode, encoding: String(encoding ?? ""), is_cut: visit.isCut };
      tell({ kind: "response", request: visit.number, data: body.toString("base64"), ...about });
    }
    visit.hasEnded = true;
    visit.body.length = visit.reply.length = 0;
  }

  around(net.Server.prototype, "emit", function (_, args) {
    const { emit } = EventEmitter.prototype;
    if (args[0] === "listening" && this.listenerCount("request")) tell({ kind: "listening", port: this.address()?.port ?? 0 });
    if (isFork || args[0] !== "request" || !(args[1] instanceof http.IncomingMessage)) return emit.apply(this, args);
    return visits.run(watchRequest(args[1], args[2]), () => emit.apply(this, args));
  });

  if (!isFork) {
    around(http.IncomingMessage.prototype, "push", function (push, args) {
      const [visit, chunk] = [this[VISIT], args[0]];
      if (visit && chunk && !visit.hasEnded && (visit.read += chunk.length) <= MOST_BYTES) {
        visit.number ? tellBody(visit, chunk) : visit.body.push(chunk);
      }
      return push.apply(this, args);
    });
    around(http.IncomingMessage.prototype, "emit", function (_, args) {
      const { emit } = EventEmitter.prototype;
      return this[VISIT]?.hasEnded === false ? visits.run(this[VISIT], () => emit.apply(this, args)) : emit.apply(this, args);
    });
    around(http.ServerResponse.prototype, "write", function (write, args) {
      keep(this[VISIT], args);
      return write.apply(this, args);
    });
    around(http.ServerResponse.prototype, "end", function (original, args) {
      keep(this[VISIT], args);
      if (this[VISIT]) end(this[VISIT], this); // First, so that no kill can lose a request that was answered.
      return original.apply(this, args);
    });
    around(http.Agent.prototype, "addRequest", function (addRequest, args) {
      if (!args[0].headersSent) mark((header, value) => args[0].setHeader(header, value));
      return addRequest.apply(this, args);
    });
    const channel = require("node:diagnostics_channel").channel("undici:request:create");
    net.Server[Symbol.for("runopsy.channel")] = channel; // A channel that nothing refers to may be collected.
    channel.subscribe(({ request }) => mark((header, value) => request.addHeader(header, value)));
  }

  function loginOf(client) {
    const { user, database: dbname, host, port, password } = client;
    const secured = client.ssl ? { sslmode: "require" } : {};
    const given = { user, dbname: dbname ?? user, host, port: String(port), password, ...secured };
    given.options = client.connectionParameters.options;
    return Object.fromEntries(Object.entries(given).filter(([, value]) => typeof value === "string"));
  }

  function watchStatements(connection, login) {
    const [prepared, waiting, session] = [new Map(), [], ++counted];
    tell({ kind: "session", session, login: { ...login, password: undefined } });
    function begin(sql, params) {
      const request = current();
      waiting.push({ kind: "result", statement: ++counted, results: [], fields: null, rows: [] });
      tell({ kind: "statement", statement: counted, session, request, sql, params });
    }
    around(connection, "query", function (query, args) {
      begin(args[0], []);
      return query.apply(this, args);
    });
    around(connection, "parse", function (parse, args) {
      prepared.set(args[0].name ?? "", args[0].text);
      return parse.apply(this, args);
    });
    around(connection, "bind", function (bind, [config]) {
      const values = (config.values ?? []).map((value, place) => (config.valueMapper ? config.valueMapper(value, place) : value));
      const params = values.map(value => (Buffer.isBuffer(value) ? { hex: value.toString("hex") } : (value ?? null)));
      begin(prepared.get(config.statement ?? "") ?? "", params);
      return bind.call(this, { ...config, values, valueMapper: undefined });
    });
    const on = (event, note) => connection.prependListener(event, message => waiting[0] && note(waiting[0], message));
    const finish = () => tell({ ...waiting.shift(), fields: undefined, rows: undefined });
    on("rowDescription", (it, { fields }) => (it.fields = fields.map(field => [field.name, field.dataTypeID])));
    on("dataRow", (it, { fields }) => it.rows.length > MOST_ROWS || it.rows.push(fields));
    on("commandComplete", (it, { text }) => {
      it.results.push({ fields: it.fields, rows: it.rows, status: text });
      Object.assign(it, { fields: null, rows: [] });
    });
    on("errorMessage", (it, error) => {
      const { severity, code: sqlstate, message, detail, hint, schema, table, column, constraint } = error;
      it.error = { severity, sqlstate, message, detail, hint, schema, table, column, constraint };
      it.isTold = true; // The program hears of it now, and may end its response before the server is ready again.
      tell({ ...it, fields: undefined, rows: undefined });
    });
    on("readyForQuery", it => (it.isTold ? waiting.shift() : finish()));
  }

  // A pool calls one request's callbacks, and sends its queries, while it is at work for another.
  const bound = args => args.map(it => (typeof it === "function" ? AsyncResource.bind(it) : it));

  function watchClients(Client) {
    around(Client.prototype, "_connect", function (original, args) {
      const { connection } = this;
      const login = loginOf(this);
      if (isFork) {
        this.ssl = connection.ssl = false;
        connection.stream.connect = () => toGateway(connection.stream, "postgres").write(`${JSON.stringify(login)}\n`);
      } else {
        if (connection.stream instanceof net.Socket) connection.stream.connect = connect;
        watchStatements(connection, login);
      }
      return original.apply(this, args);
    });
    if (isFork) return;
    around(Client.prototype, "query", function (query, args) {
      return query.apply(this, bound(args));
    });
    around(Client.prototype, "_pulseQueryQueue", function (pulse, args) {
      for (const query of (this._queryQueue ?? this.queryQueue).filter(it => !it[VISIT])) {
        [query[VISIT], query.submit] = [true, AsyncResource.bind(query.submit.bind(query))];
      }
      return pulse.apply(this, args);
    });
  }

  around(Module.prototype, "load", function (load, args) {
    const loaded = load.apply(this, args);
    if (/\/pg\/lib\/client\.js$/.test(args[0]) && this.exports.prototype?._pulseQueryQueue) watchClients(this.exports);
    if (/\/pg-pool\/index\.js$/.test(args[0]) && !isFork) {
      around(this.exports.prototype, "connect", function (original, given) {
        return original.apply(this, bound(given));
      });
    }
    return loaded;
  });
})();
