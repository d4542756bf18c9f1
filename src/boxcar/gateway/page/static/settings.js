// Reading and changing a stream's settings, without overwriting what another tab has saved.
import { request, streamPath, urlOf } from "./common.js";

const GROUPS = ["zones", "lines", "options"];
const CONFLICT = "Not saved: this was changed elsewhere meanwhile, such as in another tab. Save again to replace that change.";

// The settings come with the `tag` of their revision.
async function call(id, method, body, headers) {
  const reply = await request(urlOf(streamPath(id)), { method, body: JSON.stringify(body), headers, seconds: 10 });
  return method === "DELETE" ? null : { ...(await reply.json()), tag: reply.headers.get("ETag") };
}

export const readStream = (id) => call(id, "GET");
export const addStream = (id, settings) => call(id, "PUT", settings, { "If-None-Match": "*" });
export const removeStream = (id) => call(id, "DELETE");
export const pauseStream = (id, paused) => call(id, "PATCH", { paused });

const touchedBy = (patch, stream) =>
  JSON.stringify(Object.entries(patch).map(([key, value]) => (GROUPS.includes(key) ? Object.keys(value).map((name) => stream[key][name]) : stream[key])));

// A change to other settings is no conflict. A conflict's error has the settings as they are now, in `latest`.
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
