// What the streams' forms need to know of the served models.
import { getJson } from "./common.js";

export const servedModels = () => getJson("models").catch(() => []);

// The model in a stream's settings, or else the one that the server chose for it.
export const modelOf = (stream) => stream.model ?? stream.status.model;

// The keys of these pipelines' attributes that are text. Readers come first.
export function textKeysOf(models) {
  const stages = models.flatMap(({ then = [] }) => then).filter(({ gives }) => gives === "text");
  return [...new Set([...stages.filter(({ task }) => task === "read"), ...stages].map(({ key }) => key))];
}
