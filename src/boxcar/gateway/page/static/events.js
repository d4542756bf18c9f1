// An event of a zone or a line, as an item of a list.
import { element, textsOf, urlOf } from "./common.js";

function inWords({ type, label, track_id, zone, line, direction, seconds, cut, attributes, previous = {} }) {
  const deeds = {
    entered: `entered ${zone}`,
    left: cut ? `was last seen in ${zone} after ${Math.round(seconds)} s. The visit was cut short, as watching stopped` : `left ${zone} after ${Math.round(seconds)} s`,
    dwelling: `has been in ${zone} for ${Math.round(seconds)} s`,
    changed: `changed in ${zone}: ${Object.entries(previous).map(([key, was]) => `${key} was ${was ?? "none"}`).join(", ")}`,
    crossed: `crossed ${line}, going ${direction}`,
  };
  const texts = textsOf({ attributes }).map(([, text]) => text).join(", ");
  return `${label} #${track_id}${texts && ` (${texts})`} ${deeds[type]}`;
}

export function eventItem(event, namesCamera = false) {
  const item = element("li");
  if (event.snapshot) {
    const link = Object.assign(element("a"), { href: urlOf(`.${event.snapshot}`), target: "_blank" });
    link.append(Object.assign(element("img"), { src: link.href, alt: "Snapshot", loading: "lazy", onerror: () => link.remove() }));
    item.append(link);
  }
  const when = new Date(event.captured_at).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
  const words = element("span");
  const camera = namesCamera ? [" ", element("b", `${event.stream}:`)] : [];
  words.append(Object.assign(element("time", when), { dateTime: event.captured_at }), ...camera, ` ${inWords(event)}`);
  item.append(words);
  return Object.assign(item, { eventId: event.id });
}
