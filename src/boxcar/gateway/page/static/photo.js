// One photo: every change of a control is a real request, the one that the curl line shows.
import { drawBoxes, element, request, urlOf } from "./common.js";

const $ = (id) => document.getElementById(id);
const image = $("picture").querySelector("img");
let models = [];
let photo = null;
let shown = null;
let pending = null;
let timer = 0;

const model = () => models.find(({ name }) => name === $("model").value);

function requestUrl() {
  const url = urlOf(models.length > 1 ? `models/${model().name}/detect` : "detect");
  url.searchParams.set("confidence", $("confidence").value);
  const classes = [...$("classes").querySelectorAll(":checked")].map(({ value }) => value);
  if (classes.length) url.searchParams.set("classes", classes.join(","));
  return url;
}

const forShell = (word) => (/^[\w@=./:-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

function showRequest() {
  const name = photo?.name || "photo.jpg";
  // curl reads commas and semicolons in an unquoted name as its own.
  const file = /^\w[\w.-]*$/.test(name) ? name : `"${name.replace(/["\\]/g, "\\$&")}"`;
  const key = "keyed" in document.body.dataset ? ' -H "Authorization: Bearer $BOXCAR_API_KEY"' : "";
  $("curl").textContent = `curl${key} -F ${forShell(`image=@${file}`)} ${forShell(requestUrl().href)}`;
  $("confidence-value").textContent = Number($("confidence").value).toFixed(2);
  $("copy").textContent = "Copy";
}

function offerClasses(detections) {
  const list = $("classes").querySelector("div");
  const offered = new Set([...list.querySelectorAll("input")].map(({ value }) => value));
  for (const name of new Set(detections.map(({ label }) => label))) {
    if (offered.has(name)) continue;
    const choice = element("label");
    choice.append(Object.assign(element("input"), { type: "checkbox", value: name }), name);
    list.append(choice);
  }
  $("classes").hidden = !list.children.length;
}

function listObjects(detections) {
  const rows = detections.map(({ label, score, box }) => {
    const row = element("tr");
    const cells = [label, score.toFixed(2), box.map(Math.round).join(", ")];
    row.append(...cells.map((text) => element("td", text)));
    return row;
  });
  $("found").querySelector("tbody").replaceChildren(...rows);
  $("found").hidden = !rows.length;
}

// Browsers agree with the server on turning a JPEG upright. Other formats they may not even show.
async function showPicture(file, [width, height], signal) {
  const load = (blob) => {
    URL.revokeObjectURL(image.src);
    image.src = URL.createObjectURL(blob);
    return image.decode().then(() => image.naturalWidth === width && image.naturalHeight === height, () => false);
  };
  const [first, second] = new Uint8Array(await file.slice(0, 2).arrayBuffer());
  signal.throwIfAborted();
  if (first === 0xff && second === 0xd8 && (await load(file))) return;
  const plain = Object.assign(requestUrl(), { search: "format=jpeg&confidence=1&class_confidence=" });
  await load(await (await request(plain, { method: "POST", body: file, signal })).blob());
}

async function detect() {
  pending?.abort();
  const { signal } = (pending = new AbortController());
  const file = photo;
  $("stage").ariaBusy = "true";
  try {
    const started = performance.now();
    const reply = await request(requestUrl(), { method: "POST", body: file, signal });
    const detections = await reply.json();
    const total = performance.now() - started;
    const size = reply.headers.get("Boxcar-Image-Size").split("x").map(Number);
    if (shown !== file) await showPicture(file, size, signal);
    signal.throwIfAborted();
    shown = file;
    $("hint").hidden = true;
    $("error").textContent = "";
    drawBoxes($("picture"), detections, ...size);
    offerClasses(detections);
    listObjects(detections);
    const inTriton = Number(reply.headers.get("Server-Timing").split("=")[1]);
    const count = `${detections.length} object${detections.length === 1 ? "" : "s"}`;
    $("timing").textContent = `${count} in ${total.toFixed(0)} ms, ${inTriton.toFixed(0)} of them in Triton.`;
  } catch (error) {
    if (signal.aborted) return;
    clear();
    $("error").textContent = error.message;
  }
  $("stage").ariaBusy = "false";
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
  if (photo && models.length) timer = setTimeout(detect, delay);
}

function forgetClasses() {
  $("classes").querySelector("div").replaceChildren();
  $("classes").hidden = true;
}

function take(file) {
  if (!file) return;
  photo = file;
  pending?.abort();
  clear();
  forgetClasses();
  changed();
}

function useModel() {
  $("confidence").value = model().defaults.confidence;
  forgetClasses();
  changed();
}

async function loadModels() {
  try {
    models = await (await request(urlOf("models"))).json();
  } catch (error) {
    $("error").textContent = error.message;
    setTimeout(loadModels, 2000);
    return;
  }
  $("error").textContent = "";
  $("model").replaceChildren(...models.map(({ name }) => new Option(name, name, false, name === "detect")));
  $("model-choice").hidden = models.length < 2;
  useModel();
}

$("choose").onclick = $("hint").onclick = () => $("file").click();
$("file").onchange = () => {
  take($("file").files[0]);
  $("file").value = "";
};
$("model").onchange = useModel;
$("confidence").oninput = () => changed(150);
$("classes").onchange = () => changed();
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
loadModels();
