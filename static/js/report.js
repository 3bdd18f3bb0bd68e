// Gives a downloaded report the system's theme, and the light one on paper. Charts are redrawn when the class changes.
{
  const system = matchMedia("(prefers-color-scheme: dark)");
  const show = ({ type }) => (document.documentElement.className = system.matches && type !== "beforeprint" ? "dark" : "light");
  system.addEventListener("change", show);
  addEventListener("beforeprint", show);
  addEventListener("afterprint", show);
  show({});
}
