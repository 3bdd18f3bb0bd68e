// Adds the small behaviours that pages and the admin share: local times, copy buttons, confirmations, errors in view and the account menu.

const SHORT_FORMAT = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" };

/** Puts the times under `root` into the viewer's zone. */
function localize(root) {
  for (const time of root.querySelectorAll("time[datetime]")) {
    const at = new Date(time.dateTime);
    time.title = at.toLocaleString([], { dateStyle: "full", timeStyle: "long" });
    if ("local" in time.dataset) {
      const year = at.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
      time.textContent = at.toLocaleString([], { ...SHORT_FORMAT, year });
    }
  }
}

/** Tells the server the viewer's zone, in which it reads typed times and draws the calendar. */
function adoptZone() {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const cookie = `headroom_zone=${zone}`;
  const isStored = () => document.cookie.split("; ").includes(cookie);
  if (isStored()) return;
  document.cookie = `${cookie}; path=${new URL("../../", import.meta.url).pathname}; max-age=31536000; samesite=lax`;
  if (!isStored()) return;
  // This page was drawn before the server knew the zone.
  for (const input of document.querySelectorAll("input[data-zone]")) {
    const at = new Date(input.nextElementSibling.value);
    if (at.valueOf()) input.defaultValue = new Date(at - at.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
  }
  if (document.querySelector("[data-drawn-in-zone]")) addEventListener("load", () => htmx.trigger(document.body, "refresh"));
}

async function copy(button) {
  const code = button.closest(".code").querySelector("pre");
  getSelection().selectAllChildren(code);
  // Browsers offer the clipboard only over HTTPS or on localhost.
  if (navigator.clipboard) await navigator.clipboard.writeText(code.textContent);
  else document.execCommand("copy");
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-copy]")) copy(target);
  const menu = document.querySelector(".account[open]");
  if (menu && !menu.contains(target)) menu.open = false;
});

// The server carries a form out once in any case, but a second click would drop a cookie that the first answer sets.
document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (event.detail > 1 && button?.type === "submit" && button.form?.method === "post") event.preventDefault();
});

document.addEventListener("keydown", ({ key }) => {
  const menu = document.querySelector(".account[open]");
  if (key !== "Escape" || !menu) return;
  menu.open = false;
  menu.querySelector("summary").focus();
});

document.addEventListener("submit", (event) => {
  // A time that is half typed would be sent as none at all.
  const unfinished = [...event.target.elements].find((field) => field.validity?.badInput);
  if (unfinished && !unfinished.reportValidity()) return event.preventDefault();
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

/** On a narrow screen, the error or question that a form came back with may lie far down the page. */
function scrollToProblem() {
  const first = document.querySelector("[data-attention], form[method=post]:not([hx-get]) .errorlist");
  if (!first) return;
  const { top, bottom } = first.getBoundingClientRect();
  if (top < 0 || bottom > innerHeight * 0.8) first.scrollIntoView({ block: "center" });
  (first.closest(".entry")?.querySelector("input, select, textarea") ?? first).focus({ preventScroll: true });
}

window.addEventListener("load", scrollToProblem);
document.addEventListener("htmx:afterSwap", () => localize(document));
localize(document);
adoptZone();
