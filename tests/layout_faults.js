// What is wrong with the layout of the page in `view`, a window. check_site.py runs it in each browser.
async function layoutFaults(view) {
  const page = view.document;
  page.querySelectorAll("main details").forEach((fold) => (fold.open = true));
  page.body.offsetWidth; // lays the page out, which starts its fonts loading
  await page.fonts.ready;
  const [width, faults] = [view.innerWidth, []];
  if (page.documentElement.scrollWidth > width) faults.push(`scrolls sideways at ${width} px`);
  const scrolls = (box) => view.getComputedStyle(box).overflowX !== "visible" && box.scrollWidth > box.clientWidth + 1;
  const isCut = (box) => box.matches("main *") && (scrolls(box) || isCut(box.parentElement));
  const kinds = { "a table": "table", "an equation": "math[display=block]", code: "pre" };
  for (const [kind, selector] of width > 1000 ? Object.entries(kinds) : []) {
    for (const box of [...page.querySelectorAll(`main ${selector}`)].filter(isCut)) {
      faults.push(`cuts off ${kind} at ${width} px: ${box.textContent.trim().replace(/\s+/g, " ").slice(0, 40)}`);
    }
  }
  return faults;
}
