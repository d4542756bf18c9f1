// The photo panel. Each change of a control sends a real request, which the curl line shows.
import { drawBoxes, element, request, textsOf, urlOf } from "./common.js";
import { announce, reportFault } from "./notice.js";

const DETECT_SECONDS = 120;
const MAX_NUMBERS = 6;
const WHOLE_IMAGE_TASKS = ["classify", "read", "embed", "regress"];
const $ = (id) => document.getElementById(id);
const image = $("picture").querySelector("img");
let models = [];
let chosen = null; // the chosen model's name, kept even while it is not served
let photo = null;
let content = null; // the photo's bytes, kept in case its file is moved
let ownConfidence = false;
let shown = null;
let pending = null;
let timer = 0;

const model = () => models.find(({ name }) => name === chosen);
const seesWholeImage = () => WHOLE_IMAGE_TASKS.includes(model()?.task);

function requestUrl() {
  const url = urlOf(models.length === 1 && model() ? "detect" : `models/${chosen}/detect`);
  url.searchParams.set("confidence", $("confidence").value);
  const ticked = [...$("classes").querySelectorAll(":checked")].map(({ value }) => value);
  const classes = model()?.prompts ? $("phrases").value.trim() : ticked.join(",");
  if (classes) url.searchParams.set("classes", classes);
  return url;
}

const forShell = (word) => (/^[\w@=./:-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

function showRequest() {
  const name = photo?.name || "photo.jpg";
  // In an unquoted file name, curl treats commas and semicolons as syntax.
  const file = /^\w[\w.-]*$/.test(name) ? name : `"${name.replace(/["\\]/g, "\\$&")}"`;
  const key = "keyed" in document.body.dataset ? ' -H "Authorization: Bearer $BOXCAR_API_KEY"' : "";
  $("curl").textContent = `curl${key} -F ${forShell(`image=@${file}`)} ${forShell(requestUrl().href)}`;
  $("confidence-value").textContent = Number($("confidence").value).toFixed(2);
  $("copy").textContent = "Copy";
}

function addClassChoices(detections) {
  const list = $("classes").querySelector("div");
  const listed = new Set([...list.querySelectorAll("input")].map(({ value }) => value));
  for (const name of new Set(detections.filter(({ parent }) => parent === undefined).map(({ label }) => label))) {
    if (listed.has(name)) continue;
    const choice = element("label");
    choice.append(Object.assign(element("input"), { type: "checkbox", value: name }), name);
    list.append(choice);
  }
  $("classes").hidden = !list.children.length;
}

// The row of a model that looks at the whole image shows its value, unless that is its label.
function wholeImageTexts(label, attributes = {}) {
  return Object.entries(attributes).filter(([, { value }]) => value !== label).map(([key, { value }]) => {
    if (!Array.isArray(value)) return `${key}: ${value}`;
    const more = value.length > MAX_NUMBERS ? `, … (${value.length} in all)` : "";
    return `${key}: ${value.slice(0, MAX_NUMBERS).map((each) => Number(each.toPrecision(4))).join(", ")}${more}`;
  });
}

function listObjects(detections) {
  const rows = detections.map(({ label, score, box, parent, attributes, left_out }) => {
    const row = element("tr");
    const name = parent === undefined ? label : `${label} in ${detections[parent].label} (row ${parent + 1})`;
    const texts = seesWholeImage() ? wholeImageTexts(label, attributes) : textsOf({ attributes }).map(([key, text]) => `${key}: ${text}`);
    const cells = [[name, ...texts, ...(left_out ? ["past the limit on crops"] : [])].join(", "), score.toFixed(2), box.map(Math.round).join(", ")];
    row.append(...cells.map((text) => element("td", text)));
    return row;
  });
  $("found").querySelector("tbody").replaceChildren(...rows);
  $("found").hidden = !rows.length;
}

async function readPhoto(file) {
  const most = model()?.max_image_bytes ?? Infinity;
  const megabytes = (bytes) => `${(bytes / 1e6).toFixed(1)} MB`;
  if (file.size > most) throw new Error(`This file has ${megabytes(file.size)}, and the detector takes ${megabytes(most)} at most.`);
  content ??= file.arrayBuffer().then((bytes) => new Blob([bytes], { type: file.type }));
  return content.catch(() => {
    throw new Error("This file cannot be read on your device. It may be a folder, or have moved. Choose it again.");
  });
}

function post(url, blob, signal) {
  const body = new FormData();
  body.append("image", blob);
  return request(url, { method: "POST", body, signal, seconds: DETECT_SECONDS });
}

function load(blob) {
  URL.revokeObjectURL(image.src);
  image.src = URL.createObjectURL(blob);
  return image.decode().then(() => [image.naturalWidth, image.naturalHeight], () => null);
}

// Shows a JPEG as it is. Other formats come from the server, as a browser may not show them, or may rotate them differently.
async function showPicture(body, size, signal) {
  const [first, second] = new Uint8Array(await body.slice(0, 2).arrayBuffer());
  signal.throwIfAborted();
  if (first === 0xff && second === 0xd8 && String(await load(body)) === String(size)) return;
  const plain = requestUrl();
  Object.entries({ format: "jpeg", confidence: 1, class_confidence: "", min_size: 1e9 }).forEach((pair) => plain.searchParams.set(...pair));
  await load((await post(plain, body, signal)).body);
}

function show(detections, size) {
  $("hint").hidden = true;
  drawBoxes($("picture"), detections, ...size);
  if (!model()?.prompts && (model()?.task === "classify" || !seesWholeImage())) addClassChoices(detections);
  listObjects(detections);
}

async function showFailure({ message, isTemporary }, body, signal) {
  const size = isTemporary && (shown ? [image.naturalWidth, image.naturalHeight] : await load(body));
  if (signal.aborted) return;
  if (size) show([], size);
  else clear();
  $("timing").textContent = "";
  $("error").textContent = message;
  $("retry").hidden = !(isTemporary && model());
}

async function detect() {
  pending?.abort();
  const { signal } = (pending = new AbortController());
  const file = photo;
  let body = null;
  $("stage").ariaBusy = "true";
  $("timing").textContent = "Detecting…";
  $("error").textContent = "";
  $("retry").hidden = true;
  try {
    body = await readPhoto(file);
    if (!model()) throw Object.assign(new Error(`Nothing was detected, because ${chosen} is no longer served.`), { isTemporary: true });
    if (model().prompts && !model().labels.length && !$("phrases").value.trim()) throw Object.assign(new Error("Type what to find, and press Enter."), { isTemporary: true });
    const started = performance.now();
    const reply = await post(requestUrl(), body, signal);
    const detections = await reply.json();
    const total = performance.now() - started;
    const size = reply.headers.get("Boxcar-Image-Size").split("x").map(Number);
    if (shown !== file) await showPicture(body, size, signal);
    signal.throwIfAborted();
    shown = file;
    show(detections, size);
    const inTriton = Number(reply.headers.get("Server-Timing").match(/triton;dur=([\d.]+)/)[1]);
    const count = `${detections.length} ${seesWholeImage() ? "answer" : "object"}${detections.length === 1 ? "" : "s"}`;
    $("timing").textContent = `${count} in ${total.toFixed(0)} ms, ${inTriton.toFixed(0)} of them in Triton.`;
  } catch (error) {
    if (!signal.aborted) await showFailure(error, body, signal);
  }
  if (!signal.aborted) $("stage").ariaBusy = "false";
}

function clear() {
  shown = null;
  $("picture").hidden = $("found").hidden = true;
  $("hint").hidden = false;
  $("timing").textContent = "";
}

function changed(delay = 0) {
  showRequest();
  clearTimeout(timer);
  if (photo && chosen) timer = setTimeout(detect, delay);
}

function forgetClasses(keep = () => false) {
  for (const choice of $("classes").querySelectorAll("input")) {
    if (!keep(choice)) choice.parentElement.remove();
  }
  $("classes").hidden = !$("classes").querySelector("input");
}

function take(file) {
  if (!file) return;
  [photo, content] = [file, null];
  pending?.abort();
  clear();
  forgetClasses();
  changed();
}

// Switches to the chosen model. The user's threshold stays, and so do the ticked classes that it has.
function useModel() {
  const { name, version, labels, defaults, prompts } = model();
  $("phrases-choice").hidden = !prompts;
  $("phrases").placeholder = (prompts && labels.join(", ")) || "forklift, hard hat";
  $("version").textContent = `${name}, version ${version}`;
  if (!ownConfidence) $("confidence").value = defaults.confidence;
  forgetClasses(({ checked, value }) => checked && !prompts && labels.includes(value));
  const own = Object.entries(defaults.class_confidence).map(([label, least]) => `${label} ${least}`);
  $("own-settings").textContent = [
    own.length ? `These keep their own thresholds: ${own.join(", ")}.` : "",
    defaults.classes.length ? `It is built to find only: ${defaults.classes.join(", ")}.` : "",
  ].join(" ").trim();
  changed();
}

// Clears the results of a model that is no longer served. The photo stays.
function loseModel() {
  $("version").textContent = $("own-settings").textContent = "";
  forgetClasses(({ checked }) => checked);
  changed();
}

// Updates the list of models. If the chosen one was a staged version that is gone, its live detector is chosen.
function showModels(served) {
  const before = model();
  const serves = (wanted) => served.some(({ name }) => name === wanted);
  models = served;
  chosen ??= serves("detect") ? "detect" : served[0].name;
  const live = chosen.replace(/\.staged$/, "");
  if (!serves(chosen) && serves(live)) chosen = live;
  const names = new Set([...served.map(({ name }) => name), chosen]);
  $("model").replaceChildren(...[...names].map((name) => new Option(name, name, false, name === chosen)));
  $("model-choice").hidden = names.size < 2;
  const now = model();
  reportFault("model", now ? "" : `${chosen} is no longer served. Choose another model.`);
  if (!now) return loseModel();
  if (JSON.stringify(now) === JSON.stringify(before)) return showRequest();
  if (before) announce(`${before.name === now.name ? "" : `${before.name} is gone. `}${now.name} now serves version ${now.version}.`);
  useModel();
}

let serverFault = "";
// While the server is unreachable, another model may take the same name and version, so the photo is detected again.
let mayHaveChanged = false;

async function followServer() {
  const paused = document.hidden && models.length > 0;
  try {
    if (!paused) {
      const reply = await request(urlOf("models"), { seconds: 4 });
      const served = await reply.json();
      serverFault = reply.headers.has("Boxcar-Away") ? "The detectors are not answering." : "";
      if (JSON.stringify(served) !== JSON.stringify(models)) showModels(served);
    }
  } catch ({ message, status }) {
    serverFault = message;
    if (status === 503 && models.length) showModels([]); // none is served
  }
  reportFault("server", serverFault && `${serverFault} This page goes on trying.`);
  const seesServer = !paused && !serverFault;
  if (mayHaveChanged && seesServer) changed();
  mayHaveChanged = !seesServer;
  setTimeout(followServer, 1000);
}

$("choose").onclick = $("hint").onclick = () => $("file").click();
$("file").onchange = () => {
  take($("file").files[0]);
  $("file").value = "";
};
$("model").onchange = () => {
  chosen = $("model").value;
  reportFault("model", "");
  if (model()) useModel();
  showModels(models);
};
$("confidence").oninput = () => {
  ownConfidence = true;
  changed(150);
};
$("retry").onclick = detect;
$("classes").onchange = $("phrases").onchange = () => changed();
$("copy").onclick = async () => {
  getSelection().selectAllChildren($("curl"));
  // The clipboard's API exists only on localhost and over HTTPS.
  const copied = await navigator.clipboard?.writeText($("curl").textContent).then(() => true, () => false);
  $("copy").textContent = copied || document.execCommand("copy") ? "Copied" : "Selected";
};
addEventListener("paste", (event) => take(event.clipboardData.files[0]));
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  if (event.dataTransfer.files.length) take(event.dataTransfer.files[0]);
  else $("error").textContent = "That is a link, and the server opens none. Save the picture, or copy and paste it.";
});
reportFault("server", ""); // registered first, so that the server's fault is shown before any other
followServer();
