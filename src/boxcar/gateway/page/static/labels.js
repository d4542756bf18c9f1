// Places each label so that it covers no label with a higher score. One with no room shows on hover.

const HEIGHT = 17;
const PADDING = 9;
const ruler = document.createElement("canvas").getContext("2d");
ruler.font = "12px system-ui, sans-serif";

const overlap = (a, b) => a.x < b.x + b.width && b.x < a.x + a.width && Math.abs(a.y - b.y) < HEIGHT;
const within = (value, most) => Math.max(0, Math.min(value, most));

export function placeLabels(picture) {
  const { clientWidth, clientHeight } = picture;
  const taken = [];
  for (const box of [...picture.querySelectorAll(".box")].reverse()) {
    const label = box.firstElementChild;
    const [left, top, right, bottom] = box.fractions.map((at, side) => at * (side % 2 ? clientHeight : clientWidth));
    const width = ruler.measureText(label.textContent).width + PADDING;
    const places = [top - HEIGHT, top, bottom - HEIGHT, bottom].flatMap((y) =>
      [left, right - width].map((x) => ({ x: within(x, clientWidth - width), y: within(y, clientHeight - HEIGHT), width })),
    );
    const free = places.find((place) => !taken.some((other) => overlap(place, other)));
    const { x, y } = free ?? places[0];
    if (free) taken.push(free);
    label.classList.toggle("crowded", !free);
    Object.assign(label.style, { left: `${x - left}px`, top: `${y - top}px` });
  }
}
