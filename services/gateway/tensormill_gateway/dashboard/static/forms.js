// Sends forms without leaving the page, so that a refusal loses nothing that was typed.
"use strict";

const BY_SCRIPT = { "X-Requested-With": "script" };

// The service's refusals are escaped HTML. Anything else, such as a proxy's page, is not shown.
function showRefusal(place, status, html = "") {
  place.dataset.status = status;
  if (html.trimStart().startsWith('<div class="notice')) {
    place.innerHTML = html;
  } else {
    const cause = status ? `answered with status ${status}` : "does not answer";
    showProblem(place, `The service ${cause}. Nothing is lost: try again.`);
  }
  place.scrollIntoView({ block: "nearest" });
}

function showProblem(place, text) {
  place.replaceChildren(Object.assign(document.createElement("p"), { className: "notice bad", textContent: text }));
}

// Gives the answer, or null once its failure is shown.
async function post(address, form, place, signal) {
  const body = new URLSearchParams(new FormData(form));
  try {
    const answer = await fetch(address, { method: "POST", body, headers: BY_SCRIPT, signal });
    if (answer.ok) return answer;
    showRefusal(place, answer.status, await answer.text());
  } catch {
    if (!signal?.aborted) showRefusal(place, 0);
  }
  return null;
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.errors || event.defaultPrevented) return;
  event.preventDefault();
  if (form.dataset.confirm && !confirm(form.dataset.confirm)) return;
  const place = document.getElementById(form.dataset.errors);
  place.replaceChildren();
  const answer = await post(form.action, form, place);
  if (answer) location.assign(answer.url);
});

document.addEventListener("click", async ({ target }) => {
  if (!target.matches("[data-copy]")) return;
  const command = target.previousElementSibling;
  try {
    await navigator.clipboard.writeText(command.textContent);
    target.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(command); // over plain HTTP there is no clipboard
    target.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
  setTimeout(() => (target.textContent = "Copy"), 2000);
});
