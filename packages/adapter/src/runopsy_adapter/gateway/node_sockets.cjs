// Leads Node's HTTP connections to the gateway, whichever agent or dispatcher makes them, and tells it of all others.
// `server.py` reads the line that is sent first.
(() => {
  if (globalThis.Deno || process.versions.bun || !process.env.RUNOPSY_GATEWAY) return; // Those two heed the proxy.
  const [net, http, fs] = ["net", "http", "fs"].map(name => require(`node:${name}`));
  const [, gatewayPort, token] = process.env.RUNOPSY_GATEWAY.match(/:(\d+)\/(\w+)$/);
  const gateway = { host: "127.0.0.1", port: Number(gatewayPort) };
  const { connect } = net.Socket.prototype;
  const { createSocket } = http.Agent.prototype;
  let asking = null; // Which client is about to connect.

  http.Agent.prototype.createSocket = function (...args) {
    asking = "http";
    try {
      return createSocket.apply(this, args);
    } finally {
      asking = null;
    }
  };
  // Every copy of undici publishes here. A channel that nothing refers to may be collected.
  const channel = require("node:diagnostics_channel").channel("undici:client:beforeConnect");
  net.Socket[Symbol.for("runopsy.channel")] = channel;
  channel.subscribe(() => {
    asking = "fetch";
    queueMicrotask(() => (asking = null));
  });

  // An MCP client gives its stdio server a scrubbed environment, which would lead that server's traffic past us.
  const leading = (process.env.RUNOPSY_LEADING ?? "").split(" ").filter(name => name in process.env);
  const pairs = leading.map(name => `${name}=${process.env[name]}`);
  const { prototype: child } = require("node:child_process").ChildProcess;
  const { spawn } = child;
  child.spawn = function (options) {
    const isScrubbed = options.envPairs?.every(pair => !pair.startsWith("RUNOPSY_GATEWAY="));
    if (isScrubbed) options.envPairs = [...options.envPairs.filter(it => !leading.includes(it.split("=")[0])), ...pairs];
    return spawn.call(this, options);
  };

  function connectToGateway(socket, options, line, onConnect) {
    // Written to the descriptor, since it must come before TLS and before whatever is queued.
    socket.prependOnceListener("connect", () => {
      try {
        fs.writeSync(socket._handle.fd, `\0${token} ${line}\n`);
      } catch (error) {
        socket.destroy(error);
      }
    });
    return connect.call(socket, { ...options, ...gateway, family: 4 }, ...(onConnect ? [onConnect] : []));
  }

  net.Socket.prototype.connect = function (...args) {
    const [options, onConnect] = Array.isArray(args[0]) ? args[0] : net._normalizeArgs(args);
    const host = options.host || "localhost";
    const client = asking;
    asking = null;
    if (options.path || !options.port || (host === gateway.host && Number(options.port) === gateway.port)) {
      return connect.apply(this, args);
    }
    const target = `${net.isIPv6(host) ? `[${host}]` : host}:${options.port}`;
    const pins = options.checkServerIdentity && options.checkServerIdentity !== require("node:tls").checkServerIdentity;
    const hasOwnChoices = pins || ["ca", "secureContext", "lookup", "localAddress"].some(name => options[name]);
    if (client && !hasOwnChoices) return connectToGateway(this, options, `${client} ${target}`, onConnect);
    const notice = new net.Socket().on("error", () => {});
    connectToGateway(notice, {}, `around ${target}`, () => notice.destroy());
    return connect.apply(this, args);
  };
})();
