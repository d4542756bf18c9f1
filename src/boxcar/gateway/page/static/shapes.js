// Masks, keypoints and rotated boxes, on one canvas under the labels.

const MAX_SIDE = 1280;
const SEEN = 0.5;
const COCO_POINTS = 17;
const LIMBS = [[3, 1, 0, 2, 4], [5, 6, 12, 11, 5], [9, 7, 5], [10, 8, 6], [15, 13, 11], [16, 14, 12]];

// COCO's compressed RLE: five bits a letter, and each run as its difference from the last of its kind.
function runsOf(counts) {
  const runs = [];
  let [value, place] = [0, 1];
  for (const letter of counts) {
    const code = letter.charCodeAt(0) - 48;
    value += (code & 31) * place;
    place *= 32;
    if (code & 32) continue;
    runs.push(value - (code & 16 ? place : 0) + (runs.length > 2 ? runs.at(-2) : 0));
    [value, place] = [0, 1];
  }
  return runs;
}

function drawMask(pen, { size: [height], counts }) {
  let end = 0;
  pen.beginPath();
  runsOf(counts).forEach((run, index) => {
    let at = end;
    end += run;
    while (index % 2 && at < end) {
      const length = Math.min(end - at, height - (at % height));
      pen.rect(Math.floor(at / height), at % height, 1, length);
      at += length;
    }
  });
  pen.globalAlpha = 0.45;
  pen.fill();
  pen.globalAlpha = 1;
}

function drawKeypoints(pen, points) {
  pen.beginPath();
  for (const limb of points.length === COCO_POINTS ? LIMBS : []) {
    limb.forEach((index, step) => {
      const [x, y, confidence] = points[index];
      const joined = step && confidence >= SEEN && points[limb[step - 1]][2] >= SEEN;
      pen[joined ? "lineTo" : "moveTo"](x, y);
    });
  }
  pen.stroke();
  pen.fillStyle = "white";
  for (const [x, y] of points.filter(([, , confidence]) => confidence >= SEEN)) {
    pen.beginPath();
    pen.arc(x, y, 1.5 * pen.lineWidth, 0, 2 * Math.PI);
    pen.fill();
  }
}

function drawCorners(pen, corners) {
  pen.beginPath();
  for (const [x, y] of corners) pen.lineTo(x, y);
  pen.closePath();
  pen.stroke();
}

const PAINTERS = { mask: drawMask, keypoints: drawKeypoints, corners: drawCorners };

// Returns a list with one canvas, or an empty list if there are only plain boxes.
export function shapesOf(detections, width, height, colourOf) {
  const key = Object.keys(PAINTERS).find((name) => detections[0]?.[name]);
  if (!key) return [];
  const canvas = document.createElement("canvas");
  const scale = MAX_SIDE / Math.max(width, height);
  [canvas.width, canvas.height] = [width, height].map((side) => Math.ceil(side * scale));
  const pen = canvas.getContext("2d");
  pen.scale(canvas.width / width, canvas.height / height);
  pen.lineWidth = 3 / scale;
  for (const found of [...detections].reverse()) {
    pen.fillStyle = pen.strokeStyle = colourOf(found.class_id);
    PAINTERS[key](pen, found[key]);
  }
  return [canvas];
}
