// Optional: the report is complete where a content policy blocks this.
const filter = document.getElementById("filter");
filter.hidden = false;
filter.addEventListener("input", () => {
  const wanted = filter.value.toLowerCase();
  for (const item of document.querySelectorAll(".item")) {
    item.hidden = !item.textContent.toLowerCase().includes(wanted);
  }
});
