// Sends the requests of `fetch` to the gateway, in versions of Node that cannot be told to use a proxy.
const gateway = process.env.RUNOPSY_GATEWAY && new URL(process.env.RUNOPSY_GATEWAY);
const heedsProxy = process.allowedNodeEnvironmentFlags.has("--use-env-proxy");

if (gateway && !heedsProxy && globalThis.Headers) {
  const direct = globalThis[Symbol.for("undici.globalDispatcher.1")];
  const dispatch = direct?.dispatch.bind(direct);
  if (dispatch) {
    direct.dispatch = (request, handler) => {
      const origin = new URL(request.origin).origin;
      if (origin === gateway.origin) return dispatch(request, handler);
      const path = `${gateway.pathname}/${origin.replace("://", "/")}${request.path}`;
      return dispatch({ ...request, origin: gateway.origin, path }, handler);
    };
  }
}
