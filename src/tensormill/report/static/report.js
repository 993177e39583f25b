// Sorts and filters the tables of layers, and shows the chosen layer.
"use strict";

function sortBy(heading) {
  const cells = [...heading.parentElement.cells];
  const index = heading.cellIndex;
  const numeric = heading.classList.contains("number");
  const now = heading.getAttribute("aria-sort");
  const descending = now ? now === "ascending" : numeric && heading.textContent !== "#";
  for (const cell of cells) cell.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");

  const texts = new Intl.Collator(undefined, { numeric: true });
  const keyOf = ({ cells }) => (numeric ? cells[index].dataset.value : cells[index].textContent);
  const body = heading.closest("table").tBodies[0];
  const rows = [...body.rows].map((row) => [keyOf(row), row]);
  rows.sort(([a], [b]) => {
    if (a === "" || b === "") return (a === "") - (b === ""); // last, whichever the direction
    return (numeric ? a - b : texts.compare(a, b)) * (descending ? -1 : 1);
  });
  body.append(...rows.map(([, row]) => row));
}

function showLayer(number) {
  const details = [...document.querySelectorAll("[data-detail]")];
  if (!details.some((detail) => detail.dataset.detail === number)) return;
  for (const detail of details) detail.hidden = detail.dataset.detail !== number;
  for (const mark of document.querySelectorAll("[data-row], circle[data-layer]")) {
    mark.classList.toggle("chosen", (mark.dataset.row ?? mark.dataset.layer) === number);
  }
}

function showLinkedLayer() {
  const shown = document.querySelector("[data-detail]:not([hidden])");
  showLayer(location.hash.match(/^#layer-(\d+)$/)?.[1] ?? shown?.dataset.detail);
}

document.addEventListener("click", (event) => {
  const sorter = event.target.closest("[data-sort]");
  if (sorter) sortBy(sorter.parentElement);

  const link = event.target.closest("[data-layer]");
  if (!link || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  const number = link.dataset.layer;
  showLayer(number);
  history.replaceState(null, "", `#layer-${number}`);
  if (!link.closest("tr")) document.querySelector(`[data-row="${number}"] a`).focus();
  document.getElementById("layer").scrollIntoView({ block: "nearest" });
});

document.addEventListener("input", ({ target }) => {
  if (!target.dataset.filter) return;
  const wanted = target.value.trim().toLowerCase();
  for (const row of document.getElementById(target.dataset.filter).tBodies[0].rows) {
    row.hidden = !row.textContent.toLowerCase().includes(wanted);
  }
});

addEventListener("DOMContentLoaded", showLinkedLayer);
addEventListener("hashchange", showLinkedLayer);
