// The public HTTP API. The key lasts as long as the tab, and never enters an address. The tenant is in each one.

const SCOPES = ["read", "write", "admin", "operator"];
const RETRY_MS = [300, 900];
const MAX_OFFSET = 1e9;
const UNSURE = "The change may have been made all the same, so look before you try again.";

export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** Keepworth's own answer never came. */
class Outage extends Refusal {}

export const session = {
  caller: null,
  tenant: "",
  get: (name) => sessionStorage.getItem(`keepworth.${name}`) ?? "",
  set: (name, value) => sessionStorage.setItem(`keepworth.${name}`, value),
  may(scope) {
    return SCOPES.indexOf(this.caller?.scope) >= SCOPES.indexOf(scope);
  },
};

/** A template tag that keeps each name inside its own segment of the path. */
export function path(parts, ...names) {
  if (names.some((name) => name === "." || name === "..")) {
    throw new Refusal("A browser cannot ask for a name that is only dots; use the command line for it.");
  }
  return String.raw(parts, ...names.map(encodeURIComponent));
}

function query(fields) {
  const given = Object.entries(fields).filter(([, value]) => value);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

async function request(method, address, body) {
  const headers = {};
  if (session.get("key")) headers.Authorization = `Bearer ${session.get("key")}`;
  // An operator who names no tenant would see some figures summed over all of them.
  if (session.tenant) headers["Keepworth-Tenant"] = encodeURIComponent(session.tenant);
  if (body) headers["Content-Type"] = "application/json";
  // Relative, so that the console also works under a proxy's prefix.
  const response = await fetch(`.${address}`, { method, headers, body: JSON.stringify(body) }).catch(() => {
    throw new Outage("Keepworth does not answer. Check that `keepworth serve` is still running.");
  });
  const { ok, status } = response;
  const answer = await response.json().catch(() => null);
  if (ok && answer) return answer;
  if (status === 401 && session.caller) window.dispatchEvent(new Event("unauthorized"));
  const fromGateway = status === 502 || status === 504;
  if (typeof answer?.error === "string" && !fromGateway) throw new Refusal(answer.error, status);
  const kind = ok || status >= 500 ? Outage : Refusal;
  throw new kind(`A proxy answered ${status} in place of Keepworth.`, status);
}

/** For a request that does no harm if it arrives twice. */
async function retried(...given) {
  for (const pause of RETRY_MS) {
    try {
      return await request(...given);
    } catch (error) {
      if (!(error instanceof Outage)) throw error;
      await new Promise((resume) => setTimeout(resume, pause));
    }
  }
  return request(...given);
}

export const get = (address, fields = {}) => retried("GET", address + query(fields));

/** A POST that changes nothing. */
export const lookUp = (address, body) => retried("POST", address, body);

function unsure(error) {
  throw error instanceof Outage ? new Outage(`${error.message} ${UNSURE}`) : error;
}

export const post = (address, body = {}) => request("POST", address, body).catch(unsure);

/** For a change that takes an `event_id`, with which it counts once however often it is sent. */
export function postOnce(address, body) {
  const id = crypto.getRandomValues(new Uint32Array(4)).join("-");
  return retried("POST", address, { ...body, event_id: id }).catch(unsure);
}

/** One page of a list, with its `offset` and `size`. If the list has shrunk past that page, its last one. */
export async function getPage(address, { offset: wanted, size, ...fields }) {
  const read = async (offset) => ({ ...(await get(address, { ...fields, limit: size, offset })), offset, size });
  const found = await read(Math.min(MAX_OFFSET, Math.max(0, Math.trunc(wanted) || 0)));
  const last = size * Math.max(0, Math.ceil(found.total / size) - 1);
  return found.offset > 0 && found.offset >= found.total ? read(last) : found;
}

/** A link to a page of the console. */
export const to = (page, fields = {}) => `#/${page}${query({ tenant: session.tenant, ...fields })}`;

/** Note a page's state in the address, so that it survives a reload and the back button. */
export const keep = (page, fields) => history.replaceState(history.state, "", to(page, fields));
