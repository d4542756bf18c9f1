// Saying why a change was refused, in the forms' words. The server names settings by their keys.
const LABELS = {
  source: "Address",
  model: "Model",
  confidence: "Threshold",
  classes: "Classes",
  max_fps: "Frame rate limit",
  dwell: "“Report a stay”",
  where: "Attributes",
};
const PLACE = String.raw`the (?:zone|line) (?:'.*?'|".*?"|['"].*?\.\.\.)`;

// Each pattern starts where the server's own text does, so what the user typed stays as it is.
const REWORDINGS = [
  [/^(options|zones|lines): /, ""],
  [new RegExp(`^(${PLACE}: )?(${Object.keys(LABELS).join("|")})\\b`), (_, place = "", key) => place + LABELS[key]],
  [new RegExp(`^polygon of (${PLACE}) must be (.*? corners).*`), "$1 must have $2."],
  [/^the stream has no source.*/, "Address is empty. Give the camera's URL."],
  [/^the id /, "Name "],
  [/^There is a stream with this id already/, "Name is taken, as another camera has it already"],
  [/^There is no stream .* GET \/streams lists them\.$/, "This camera has been removed."],
  [/^there is no detector named (.*)\. Name one of:/, "Model $1 is not served. Choose one of:"],
  [/^no model is named\. Name one of:/, "Model is not set in the camera's settings. Choose one of:"],
  [/which the option `classes` leaves out/, "which Classes in the camera's settings leaves out"],
  [/^[a-z]/, (letter) => letter.toUpperCase()],
];

export const inFormWords = (message) => REWORDINGS.reduce((text, [pattern, words]) => text.replace(pattern, words), message);

// On a phone, the paragraph may be below the screen's edge.
export function showProblem(paragraph, message) {
  paragraph.textContent = message;
  paragraph.scrollIntoView({ block: "nearest" });
}
