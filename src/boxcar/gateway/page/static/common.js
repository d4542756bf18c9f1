// What the photo and the streams share. Users' text only ever goes in through textContent.
import { shapesOf } from "./shapes.js";

// Relative, for a proxy's prefix; and without any login in the address, which fetch refuses.
export const urlOf = (path) => new URL(path, location.origin + location.pathname);

export async function request(url, options) {
  const reply = await fetch(url, options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server does not answer.");
  });
  if (reply.ok) return reply;
  const body = await reply.json().catch(() => ({}));
  throw new Error(body.error ?? `The server answered ${reply.status}.`);
}

export function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// The colours of the server's own annotated pictures.
const colourOf = (classId) => `hsl(${((0.13 + classId * 0.618034) % 1) * 360} 100% 68%)`;

export function drawBoxes(picture, detections, width, height) {
  const boxes = detections.map(({ label, class_id, score, corners, box: [x1, y1, x2, y2] }) => {
    const box = element("div", "", "box");
    box.classList.toggle("rotated", Boolean(corners));
    box.classList.toggle("at-top", y1 < height * 0.06);
    box.classList.toggle("at-right", x1 > width * 0.75);
    box.style.setProperty("--colour", colourOf(class_id));
    Object.assign(box.style, {
      left: `${(x1 / width) * 100}%`,
      top: `${(y1 / height) * 100}%`,
      width: `${((x2 - x1) / width) * 100}%`,
      height: `${((y2 - y1) / height) * 100}%`,
    });
    box.append(element("span", `${label} ${score.toFixed(2)}`));
    return box;
  });
  const shapes = shapesOf(detections, width, height, colourOf);
  picture.querySelector(".boxes").replaceChildren(...shapes, ...boxes.reverse()); // the best ends on top
  picture.style.setProperty("--aspect", width / height);
  picture.hidden = false;
}
