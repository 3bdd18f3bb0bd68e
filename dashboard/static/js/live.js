// Refreshing in place. `hx-swap="morph"` changes only what differs, so focus, scroll, zoom and typed text stay.

const offline = document.getElementById("offline");
const isRefresh = (detail) => detail.requestConfig.headers["X-Refresh"] === "1";
const here = () => location.pathname + location.search;
let lastChoice;

function morph(target, content) {
  const focused = document.activeElement;
  const morphed = Idiomorph.morph(target, content, {
    ignoreActiveValue: true,
    callbacks: {
      beforeNodeMorphed(old, fresh) {
        if (!old.dataset?.figure || !fresh.dataset?.figure) return true;
        // What is inside a chart belongs to Plotly. charts.js redraws it when its figure changes.
        for (const name of ["data-figure", "aria-label"]) old.setAttribute(name, fresh.getAttribute(name));
        return false;
      },
      // Whatever the viewer opened, typed or picked is theirs.
      beforeAttributeUpdated: (name, element) =>
        !["open", "value", "checked", "selected"].includes(name) || element.type === "hidden" || element.matches("button"),
    },
  });
  // A row that moves up or down a list loses its focus on the way.
  if (document.activeElement === document.body) focused.focus({ preventScroll: true });
  return morphed;
}

htmx.defineExtension("morph", {
  isInlineSwap: (style) => style === "morph",
  handleSwap: (style, target, fragment) => style === "morph" && morph(target, fragment.children ?? fragment),
});

document.addEventListener("htmx:configRequest", (event) => {
  const { elt, headers } = event.detail;
  if (!("live" in elt.dataset)) return;
  if (document.hidden) event.preventDefault();
  headers["X-Refresh"] = "1";
  event.detail.path = here();
});

document.addEventListener("htmx:beforeSend", ({ detail }) => {
  if (!isRefresh(detail)) lastChoice = detail.xhr;
});

document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  // A reply that was asked for before the viewer's last choice would undo that choice.
  const overtaken = isRefresh(detail) ? detail.pathInfo.requestPath !== here() : detail.xhr !== lastChoice;
  if (overtaken) detail.shouldSwap = false;
});

document.addEventListener("htmx:afterRequest", ({ detail }) => {
  if (detail.successful) offline.hidden = true;
});

for (const failure of ["htmx:sendError", "htmx:timeout", "htmx:responseError"]) {
  document.addEventListener(failure, ({ detail }) => {
    const { status } = detail.xhr;
    if (isRefresh(detail) && [403, 404].includes(status)) return location.reload();
    offline.querySelector("strong").textContent = status ? `The server answered ${status}.` : "Cannot reach the server.";
    offline.hidden = false;
  });
}

document.addEventListener("visibilitychange", () => {
  if (!document.hidden) htmx.trigger(document.body, "refresh");
});
