// Applies the chosen theme before the first paint. The admin's own switch keeps its choice under the same key.
{
  const KEY = "adminTheme";
  const show = () => {
    const theme = JSON.parse(localStorage.getItem(KEY)) ?? "auto";
    document.documentElement.className = theme;
    for (const button of document.querySelectorAll("[data-theme]")) {
      button.ariaPressed = button.dataset.theme === theme;
    }
  };
  show();
  document.addEventListener("DOMContentLoaded", show);
  document.addEventListener("click", ({ target }) => {
    if (!target.dataset?.theme) return;
    localStorage.setItem(KEY, JSON.stringify(target.dataset.theme));
    show();
  });
}
