// The `where` of a zone or a line, as the editor's text: "helmet: none; colour: red, blue".
import { namesIn } from "./common.js";

export const whereAsText = (where) =>
  Object.entries(where ?? {}).map(([key, values]) => `${key}: ${[values].flat().join(", ")}`).join("; ");

export function whereIn(text) {
  const where = new Map();
  for (const part of text.split(";").filter((each) => each.trim())) {
    const [, key, listed = ""] = part.match(/^\s*([^:]*[^:\s])\s*:(.*)$/) ?? [];
    const values = namesIn(listed);
    if (!values.length) throw new Error("Attributes takes a key and its values, like “helmet: none; colour: red, blue”.");
    where.set(key, [...(where.get(key) ?? []), ...values]);
  }
  return Object.fromEntries(where);
}

// A merge patch keeps each key that it does not set to null.
export function wherePatch(before, after) {
  if (!Object.keys(after).length) return null;
  return { ...Object.fromEntries(Object.keys(before ?? {}).map((key) => [key, null])), ...after };
}
