// Optional: number keys answer, and mean the same in both kinds of question.
addEventListener("keydown", (event) => {
  if (event.repeat || event.altKey || event.ctrlKey || event.metaKey) return;
  for (const button of document.querySelectorAll(".answers button")) {
    if (button.getAttribute("aria-keyshortcuts") === event.key) button.click();
  }
});
// The next question can arrive between the two halves of a double click.
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest(".answers")) event.preventDefault();
});
