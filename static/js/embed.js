// Refreshes the framed view in place. A reload would leave the browser's error page in the frame during a restart.

async function refresh() {
  if (document.hidden) return;
  const response = await fetch(location.href, { credentials: "omit", signal: AbortSignal.timeout(20_000) }).catch(() => null);
  const text = response?.ok && (await response.text().catch(() => ""));
  const main = text && new DOMParser().parseFromString(text, "text/html").querySelector("main");
  if (main) document.querySelector("main").replaceWith(main);
  document.getElementById("offline").hidden = Boolean(main);
}

setInterval(refresh, 30_000);
document.addEventListener("visibilitychange", refresh);
