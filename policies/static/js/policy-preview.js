// Fills the preview from its URL, and again whenever the form around it changes.

const PAUSE_MS = 300;
const panel = document.getElementById("preview");
let pending, timer, edited;

async function load() {
  const { signal } = (pending = new AbortController());
  const form = panel.closest("form");
  try {
    const body = new URLSearchParams(new FormData(form));
    const response = await fetch(panel.dataset.preview, { method: "POST", body, signal, redirect: "error" });
    if (!response.ok) throw new Error(response.statusText);
    const answer = Object.assign(document.createElement("template"), { innerHTML: await response.text() });
    show(answer.content);
    form.dispatchEvent(new CustomEvent("previewed", { detail: { edited } }));
  } catch {
    if (signal.aborted) return;
    show(document.getElementById("preview-failure").content.cloneNode(true));
  }
  panel.ariaBusy = "false";
}

/** Each element of the answer refills its namesake. An answer about bad input leaves the last good effects in place. */
function show(answer) {
  const { scrollTop } = panel;
  const focused = document.activeElement.id;
  const [drawn, fresh] = [panel, answer].map((root) => root.querySelector("[data-figure]"));
  if (drawn && fresh) {
    // Redrawing the chart that is there, instead of starting a new one, avoids a flash.
    for (const name of ["data-figure", "aria-label"]) drawn.setAttribute(name, fresh.getAttribute(name));
    fresh.replaceWith(drawn);
  }
  for (const part of answer.children) document.getElementById(part.id)?.replaceChildren(...part.childNodes);
  panel.scrollTop = scrollTop;
  if (document.activeElement === document.body) document.getElementById(focused)?.focus({ preventScroll: true });
}

if (panel) {
  panel.closest("form").addEventListener("input", ({ target }) => {
    const inPanel = panel.contains(target);
    edited ||= !inPanel;
    panel.ariaBusy = "true";
    pending.abort();
    clearTimeout(timer);
    timer = setTimeout(load, inPanel ? 0 : PAUSE_MS);
  });
  load();
}
