// Shows why a change was refused. The server's keys are replaced with the forms' labels.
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

// The patterns match only the server's own words, so that what the user typed is not changed.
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

export const withFormLabels = (message) => REWORDINGS.reduce((text, [pattern, words]) => text.replace(pattern, words), message);

// Shows the message and scrolls to it, because on a phone it may be off the screen.
export function showProblem(paragraph, message) {
  paragraph.textContent = message;
  paragraph.scrollIntoView({ block: "nearest" });
}
