// Gives names to the controls that the admin's theme leaves without one, for screen readers.
window.addEventListener("load", () => {
  for (const search of document.querySelectorAll(".select2-search__field")) {
    search.ariaLabel = search.closest(".select2").previousElementSibling.labels[0]?.textContent.trim() ?? "Search";
  }
});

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
