"""Driving the gateway's page."""

import base64

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
GIVE = """([how, name, content]) => {
  const files = new DataTransfer();
  files.items.add(new File([Uint8Array.from(atob(content), (c) => c.charCodeAt())], name));
  const event = how === "drop"
    ? new DragEvent(how, { dataTransfer: files, bubbles: true })
    : new ClipboardEvent(how, { clipboardData: files, bubbles: true });
  document.body.dispatchEvent(event);
}"""


def give(page, content, how="drop", name="photo.jpg"):
    page.evaluate(GIVE, [how, name, base64.b64encode(content).decode()])
