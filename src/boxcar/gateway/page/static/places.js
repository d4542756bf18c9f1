// A stream's zones and lines: as a list, on its picture, and as counts.
import { element } from "./common.js";

export function placesOf({ zones, lines, status }) {
  const idOf = (kind, name) => status.places.find((place) => place.kind === kind && place.name === name && !place.deleted)?.id;
  return [
    ...Object.entries(zones).map(([name, zone]) => ({ ...zone, name, id: idOf("zone", name), group: "zones", points: zone.polygon })),
    ...Object.entries(lines).map(([name, line]) => ({ ...line, name, id: idOf("line", name), group: "lines" })),
  ];
}

export function drawPlaces(picture, places) {
  const svg = picture.querySelector("svg");
  const shapes = places.map(({ group, points, ignore, edited }) => {
    const shape = document.createElementNS(svg.namespaceURI, group === "zones" ? "polygon" : "polyline");
    shape.setAttribute("points", points.join(" "));
    shape.setAttribute("class", `${group} ${ignore ? "ignored" : ""} ${edited ? "edited" : ""}`);
    return shape;
  });
  svg.replaceChildren(...shapes);
  picture.querySelector(".names").replaceChildren(...places.filter(({ points }) => points.length).map(nameOf));
}

// Makes a place's label, at the corner that is nearest the top left, and within the picture.
function nameOf({ name, group, points, ignore }) {
  const [x, y] = points.reduce((best, point) => (point[0] + point[1] < best[0] + best[1] ? point : best));
  const label = element("span", name, `${group} ${ignore ? "ignored" : ""}`);
  Object.assign(label.style, { left: `${100 * x}%`, top: `${100 * y}%`, translate: `${x > 0.7 ? -100 : 0}% ${y > 0.1 ? -100 : 0}%` });
  return label;
}

export function countsOf({ zones, lines }) {
  const ways = (counts) => Object.entries(counts).map(([way, count]) => `${count} ${way}`);
  return [
    ...Object.entries(zones).map(([name, { occupancy, entered }]) => `${name}: ${occupancy} now, ${entered} entered`),
    ...Object.entries(lines).map(([name, counts]) => `${name}: ${ways(counts).join(", ")}`),
  ].map((text) => element("li", text));
}
