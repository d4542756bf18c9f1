// Reading and changing a stream's settings, without overwriting what another tab has saved.
import { request, streamPath, urlOf } from "./common.js";
import { withFormLabels } from "./problems.js";

const GROUPS = ["zones", "lines", "options"];
const CONFLICT = "Not saved: this was changed elsewhere meanwhile, such as in another tab. Save again to replace that change.";

function reword(error) {
  throw Object.assign(error, { message: withFormLabels(error.message) });
}

// Calls a stream's route, and returns its settings with their ETag as `tag`.
async function call(id, method, body, headers) {
  const reply = await request(urlOf(streamPath(id)), { method, body: JSON.stringify(body), headers, seconds: 10 }).catch(reword);
  return method === "DELETE" ? null : { ...(await reply.json()), tag: reply.headers.get("ETag") };
}

export const readStream = (id) => call(id, "GET");
export const addStream = (id, settings) => call(id, "PUT", settings, { "If-None-Match": "*" });
export const removeStream = (id) => call(id, "DELETE");
export const pauseStream = (id, paused) => call(id, "PATCH", { paused });
export const replayStream = (id) => request(urlOf(streamPath(id, "/replay")), { method: "POST", seconds: 10 }).catch(reword);

const touchedBy = (patch, stream) =>
  JSON.stringify(Object.entries(patch).map(([key, value]) => (GROUPS.includes(key) ? Object.keys(value).map((name) => stream[key][name]) : stream[key])));

// Sends a patch, and retries if another tab changed only other settings. A conflict's error has the new settings in `latest`.
export async function changeStream(stream, patch) {
  try {
    return await call(stream.id, "PATCH", patch, { "If-Match": stream.tag });
  } catch (error) {
    if (error.status !== 412) throw error;
    const latest = await readStream(stream.id);
    if (latest.tag !== stream.tag && touchedBy(patch, latest) === touchedBy(patch, stream)) return changeStream(latest, patch);
    throw Object.assign(new Error(CONFLICT), { latest });
  }
}
