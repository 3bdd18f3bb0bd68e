// Makes the controls of the admin's theme usable by keyboard, and names those that it leaves without a name.
const TOGGLES = { sidebarDesktopOpen: "Sidebar", sidebarMobileOpen: "Sidebar", openUserLinks: "Account", filterOpen: "Filters" };

window.addEventListener("load", () => {
  for (const [state, name] of Object.entries(TOGGLES)) {
    for (const toggle of document.querySelectorAll(`[x-on\\:click^="${state} = "]:not(button, [href], .fixed)`)) {
      Object.assign(toggle, { tabIndex: 0, role: "button", ariaLabel: name });
      toggle.addEventListener("keydown", (event) => {
        if (![" ", "Enter"].includes(event.key)) return;
        event.preventDefault();
        toggle.click();
      });
    }
  }
});

// The theme reads the system's colours only when its own setting changes.
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  const state = Alpine.$data(document.documentElement);
  if (state.adminTheme !== "auto") return;
  state.switchTheme("light");
  state.switchTheme("auto");
});

document.getElementById("main")?.setAttribute("tabindex", -1);

// Select2 adds its search field whenever jQuery is ready, which may be before or after this script runs.
function nameSearchFields() {
  for (const search of document.querySelectorAll(".select2 .select2-search__field:not([aria-label])")) {
    search.ariaLabel = search.closest(".select2").previousElementSibling.labels[0]?.textContent.trim() ?? "Search";
  }
}
new MutationObserver(nameSearchFields).observe(document.body, { subtree: true, childList: true });
nameSearchFields();

// Adds and removes the rows of a formset. A removed row is sent empty, which the server ignores.
document.addEventListener("click", ({ target }) => {
  const rows = target.closest("[data-rows]");
  if (rows && target.matches("[data-add-row]")) {
    const total = rows.querySelector("[name$=TOTAL_FORMS]");
    const list = rows.querySelector(".editor-rows");
    list.insertAdjacentHTML("beforeend", rows.querySelector("template").innerHTML.replaceAll("__prefix__", total.value++));
    list.lastElementChild.querySelector("input, select").focus();
  } else if (rows && target.matches("[data-remove-row]")) {
    const row = target.closest(".editor-row");
    for (const field of row.querySelectorAll("input, select")) field.value = "";
    row.hidden = true;
    rows.querySelector("[data-add-row]").focus();
  }
});
