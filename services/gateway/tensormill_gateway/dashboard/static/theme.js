// Runs before the page is drawn, so that it never flashes in the other theme.
"use strict";

{
  const root = document.documentElement;
  try {
    root.dataset.theme = localStorage.getItem("theme") ?? "";
  } catch {
    // Storage is blocked, so the theme is the system's.
  }
  addEventListener("DOMContentLoaded", () => {
    const choice = document.getElementById("theme");
    choice.value = root.dataset.theme ?? "";
    choice.addEventListener("change", () => {
      root.dataset.theme = choice.value;
      localStorage.setItem("theme", choice.value);
    });
  });
}
