// A stream's zones and lines: as a list, on its picture, and in words.
import { element } from "./common.js";

export const placesOf = ({ zones, lines }) => [
  ...Object.entries(zones).map(([name, zone]) => ({ ...zone, name, group: "zones", points: zone.polygon })),
  ...Object.entries(lines).map(([name, line]) => ({ ...line, name, group: "lines" })),
];

export function drawPlaces(picture, places) {
  const svg = picture.querySelector("svg");
  const shapes = places.map(({ group, points, ignore, edited }) => {
    const shape = document.createElementNS(svg.namespaceURI, group === "zones" ? "polygon" : "polyline");
    shape.setAttribute("points", points.join(" "));
    shape.setAttribute("class", `${group} ${ignore ? "ignored" : ""} ${edited ? "edited" : ""}`);
    return shape;
  });
  svg.replaceChildren(...shapes);
}

export function countsOf({ zones, lines }) {
  const ways = (counts) => Object.entries(counts).map(([way, count]) => `${count} ${way}`);
  return [
    ...Object.entries(zones).map(([name, { occupancy, entered }]) => `${name}: ${occupancy} now, ${entered} entered`),
    ...Object.entries(lines).map(([name, counts]) => `${name}: ${ways(counts).join(", ")}`),
  ].map((text) => element("li", text));
}

export function inWords({ type, label, track_id, zone, line, direction, seconds }) {
  const deeds = {
    entered: `entered ${zone}`,
    left: `left ${zone} after ${Math.round(seconds)} s`,
    dwelling: `has been in ${zone} for ${Math.round(seconds)} s`,
    crossed: `crossed ${line}, going ${direction}`,
  };
  return `${label} #${track_id} ${deeds[type]}`;
}
