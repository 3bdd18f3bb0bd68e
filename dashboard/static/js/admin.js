// Gives names to the controls that the admin's theme leaves without one, for screen readers.
window.addEventListener("load", () => {
  for (const search of document.querySelectorAll(".select2-search__field")) {
    search.ariaLabel = search.closest(".select2").previousElementSibling.labels[0]?.textContent.trim() ?? "Search";
  }
});
