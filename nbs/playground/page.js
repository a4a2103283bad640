// Draws the playground into #playground, from PLAYGROUND_DATA (data.js) and HiCEM (model.js).
"use strict";

(() => {
  const root = document.getElementById("playground");
  const data = typeof PLAYGROUND_DATA === "undefined" ? {} : PLAYGROUND_DATA;
  if (data.format !== "hicem-playground" || ![1, 2].includes(data.version)) {
    root.textContent = "playground/data.js is missing or of another version. Reload, or run make playground.";
    return;
  }
  const model = new HiCEM(data.model);
  const groups = data.groups.filter((group) => group.pictures.length);
  const testSize = data.setup.sizes.test;
  const noCorrections = () => model.columns.map(() => null);
  const state = { picture: null, corrections: noCorrections() };

  // Words

  const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;
  const count = (number) => number.toLocaleString("en");
  const quoted = (columns) => columns.map((column) => `“${model.names[column]}”`).join(" and ");
  const answerWord = (value) => (value ? "Yes" : "No");
  const argmax = (values) => values.indexOf(Math.max(...values));

  function groupName({ before, after }) {
    if (before) return after ? "Right, and stays right" : "Right, until corrected";
    return after ? "Wrong, until corrected" : "Wrong, and stays wrong";
  }

  // Building. Children that are strings stay text.

  function element(tag, attributes, ...children) {
    const node = document.createElement(tag);
    for (const [name, value] of Object.entries(attributes)) {
      if (name.startsWith("on")) node[name] = value;
      else node.setAttribute(name, value);
    }
    node.append(...children);
    return node;
  }

  // After Back, a browser would restore these controls without telling the page.
  const UNREMEMBERED = { autocomplete: "off" };
  const box = (name, ...children) => element("div", { class: `pg-${name}` }, ...children);
  const span = (name, ...children) => element("span", { class: `pg-${name}` }, ...children);
  const image = (src, alt = "") => element("img", { src, alt, width: 28, height: 56 });
  const button = (onclick, ...children) => element("button", { type: "button", onclick }, ...children);
  const radio = (name, onchange, ...children) =>
    element("label", {}, element("input", { type: "radio", name, onchange, ...UNREMEMBERED }), ...children);
  const radios = (name, label, ...children) =>
    element("div", { class: `pg-${name}`, role: "radiogroup", "aria-label": label }, ...children);

  function examples({ prototypes, sample, labelled, rightly }, name) {
    const strip = (sources, label) =>
      element("div", { role: "img", "aria-label": label }, ...sources.map((source) => image(source)));
    return box(
      "examples",
      element("p", {}, "Prototypes, the training pictures that score highest:"),
      strip(prototypes, `Prototypes of ${name}`),
      element(
        "p",
        {},
        `Training gave this label to ${count(labelled)} pictures, and the name is true of ` +
          `${percent(rightly / labelled)} of them. A random few:`,
      ),
      strip(sample, `Pictures labelled ${name}`),
    );
  }

  // A sub-concept's name opens its examples.
  function conceptTitle(column, ...label) {
    const found = data.subConcepts[column - model.top.length];
    if (!found) return [box("title", span("label", ...label))];
    const panel = examples(found, model.names[column]);
    const title = button(
      () => setOpen(panel.hidden),
      span("icons", ...found.prototypes.slice(0, 2).map((source) => image(source))),
      span("label", ...label),
    );
    const setOpen = (open) => {
      panel.hidden = !open;
      title.setAttribute("aria-expanded", open);
      if (open) panel.scrollIntoView({ block: "nearest" });
    };
    title.className = "pg-title";
    setOpen(false);
    return [title, panel];
  }

  const rows = [];
  const branches = [];

  function conceptTree(column) {
    const name = model.names[column];
    const [value, fill, own] = ["value", "fill", "own"].map((part) => span(part));
    const answers = [0, 1].map((answer) => button(() => toggle(column, answer), answerWord(answer)));
    const [title, ...panel] = conceptTitle(column, span("name", name), span("bar", fill, own), value);
    const attributes = { class: "pg-concept", role: "group", "aria-label": name };
    const row = element("div", attributes, title, box("answers", answers[1], answers[0]));
    rows[column] = { row, value, fill, own, answers };
    return [row, ...panel, ...[true, false].flatMap((positive) => branch(column, positive))];
  }

  function branch(concept, positive) {
    const children = model.children(concept, positive);
    if (!children.length) return [];
    children.sort((a, b) => model.names[a].localeCompare(model.names[b]));
    const caption = box("caption");
    const node = box("branch", caption, ...children.flatMap(conceptTree));
    branches.push({ concept, positive, node, caption });
    return [node];
  }

  const sums = data.classes.map((name) => {
    const [fill, own] = [span("fill"), span("own")];
    return { fill, own, node: box("sum", span("column", fill, own), span("tick", name)) };
  });
  const groupChoices = groups.map((group) =>
    radio(
      "pg-group",
      () => showGroup(group),
      span("name", groupName(group)),
      span("share", `${percent(group.size / testSize, 1)} of the test set`),
    ),
  );
  const gallery = radios("gallery", "Test picture");
  const shown = image("");
  const [answer, verdict, message] = [span("answer"), span("verdict"), box("message")];
  const chart = element("div", { class: "pg-chart", role: "img" }, ...sums.map((sum) => sum.node));
  const showTruth = element("input", { type: "checkbox", onchange: () => draw(), ...UNREMEMBERED });
  const reading = element("div", { class: "pg-reading" }, answer, verdict);
  const announcer = element("div", { class: "pg-unseen", role: "status" });

  function about() {
    const { dataset, profile, seed, backbones, versions } = data.setup;
    const accuracy = (when) =>
      percent(groups.reduce((sum, group) => sum + group.size * group[when], 0) / testSize, 1);
    const drawn = Math.max(...groups.map((group) => group.pictures.length));
    return box(
      "about",
      element(
        "p",
        {},
        element("strong", {}, "These pictures overstate the mistakes. "),
        `Of all ${count(testSize)} test pictures, the model gets ${accuracy("before")} right, and ` +
          `${accuracy("after")} once every concept is set to its true value. Those two outcomes divide the ` +
          `test set into the groups above, and up to ${drawn} pictures were drawn at random from each.`,
      ),
      element(
        "p",
        {},
        `${dataset}, ${profile} profile, seed ${seed}. Backbone: ${backbones.main}. ` +
          `Made with hicem ${versions.hicem}, PyTorch ${versions.torch} and NumPy ${versions.numpy}.`,
      ),
    );
  }

  // Acting

  function showGroup(group, position = 0) {
    const choices = group.pictures.map((picture) => {
      const guess = data.classes[argmax(model.decide(picture.encoding, noCorrections()).logits)];
      const truth = data.classes[picture.label];
      const alt = `Test picture ${picture.row}: the sum is ${truth}, and the model says ${guess}`;
      const tag = span("tag", `${group.before ? "✓" : "✗"}${guess}`);
      tag.setAttribute("aria-hidden", true);
      return radio("pg-picture", () => showPicture(picture), image(picture.image, alt), tag);
    });
    gallery.replaceChildren(...choices);
    gallery.dataset.right = group.before;
    groupChoices[groups.indexOf(group)].control.checked = choices[position].control.checked = true;
    showPicture(group.pictures[position]);
  }

  // Back and Reload return to the picture and its corrections, where the browser lets the page keep them.
  function remember() {
    const kept = { row: state.picture.row, corrections: state.corrections, truth: showTruth.checked };
    try {
      sessionStorage.setItem("playground", JSON.stringify({ ...kept, names: model.names.join() }));
    } catch {}
  }

  function recall() {
    let kept;
    try {
      kept = JSON.parse(sessionStorage.getItem("playground"));
    } catch {}
    const isReturn = performance.getEntriesByType("navigation")[0]?.type !== "navigate";
    const isKept = (picture) => isReturn && picture.row === kept?.row && kept.names === model.names.join();
    const group = groups.find(({ pictures }) => pictures.some(isKept));
    if (!group) return showGroup(groups[0]);
    showGroup(group, group.pictures.findIndex(isKept));
    [state.corrections, showTruth.checked] = [kept.corrections, kept.truth];
    draw();
  }

  function showPicture(picture) {
    state.picture = picture;
    shown.src = picture.image;
    shown.alt = `Test picture ${picture.row}`;
    clear();
  }

  function clear() {
    state.corrections = noCorrections();
    draw("Answer Yes or No to any concept. Click again to take it back.");
  }

  function toggle(column, value) {
    if (state.corrections[column] !== value) return correct(column, value);
    state.corrections[column] = null;
    draw(`You took back your answer to ${quoted([column])}.`);
  }

  function correct(column, value) {
    const withdrawn = model.contradictions(state.corrections, column, value);
    for (const other of withdrawn) state.corrections[other] = null;
    state.corrections[column] = value;
    draw(`${answerWord(value)} to ${quoted([column])}. ${consequence(column, value, withdrawn)}`);
  }

  function consequence(column, value, withdrawn) {
    if (withdrawn.length > 2) return `That contradicts ${withdrawn.length} earlier answers, now taken back.`;
    if (withdrawn.length) return `That contradicts your answer to ${quoted(withdrawn)}, now taken back.`;
    const side = model.parents[column];
    if (!side) return `Only its “if ${answerWord(value).toLowerCase()}” branch counts now.`;
    if (!value) return "Its embedding leaves the mixture.";
    const present = model.children(side.concept, side.positive).filter((child) => state.corrections[child] === 1);
    if (present.length > 1) return `All ${present.length} siblings with a Yes stay present.`;
    return `That implies ${answerWord(side.positive)} to its parent, and No to its siblings.`;
  }

  // Gives the true value to the concept that is furthest from it. A concept that only looks true may still
  // mislead, so while the sum is wrong it goes on to those.
  function correctWorst() {
    const { encoding, truth, label } = state.picture;
    const { probs, resolved, logits } = model.decide(encoding, state.corrections);
    const errors = truth.map((value, column) => (resolved[column] === value ? -1 : Math.abs(probs[column] - value)));
    const worst = argmax(errors);
    if (errors[worst] < 0.005 && argmax(logits) === label) draw("Every concept already agrees with the truth.");
    else if (errors[worst] < 0) correctAll();
    else correct(worst, truth[worst]);
  }

  function correctAll() {
    state.corrections = [...state.picture.truth];
    const right = argmax(model.decide(state.picture.encoding, state.corrections).logits) === state.picture.label;
    draw(`Every concept has its true value${right ? "." : ", and yet the sum is wrong."}`);
  }

  // Drawing

  function drawConcept({ row, value, fill, own, answers }, column, before, after) {
    const [was, now] = [percent(before.probs[column]), percent(after.probs[column])];
    const corrected = state.corrections[column] !== null;
    const implied = !corrected && after.resolved[column] !== null;
    row.dataset.origin = corrected ? "corrected" : implied ? "implied" : was === now ? "own" : "recomputed";
    value.textContent = { own: now, recomputed: `now ${now}` }[row.dataset.origin] ?? row.dataset.origin;
    value.title = `The model’s own probability is ${was}.`;
    fill.style.width = percent(after.probs[column], 2);
    own.style.left = percent(before.probs[column], 2);
    answers.forEach((node, choice) => {
      const isImplied = implied && after.resolved[column] === choice;
      const isTrue = showTruth.checked && state.picture.truth[column] === choice;
      const words = [answerWord(choice), isImplied && "implied", isTrue && "the true value"];
      node.setAttribute("aria-pressed", state.corrections[column] === choice);
      node.setAttribute("aria-label", words.filter(Boolean).join(", "));
      node.classList.toggle("pg-implied", isImplied);
      node.classList.toggle("pg-true", isTrue);
    });
  }

  // Returns the prediction as a sentence, for screen readers.
  function drawPrediction(before, after) {
    const [was, now] = [before, after].map(({ logits }) => HiCEM.softmax(logits));
    const [first, guess, truth] = [argmax(was), argmax(now), state.picture.label];
    const earlier = first === guess ? [] : [span("earlier", `${data.classes[first]} → `)];
    answer.replaceChildren(span("lead", "Predicted sum"), ...earlier, span("guess", data.classes[guess]));
    verdict.replaceChildren(
      span("sure", `${percent(now[guess])} sure`),
      element("strong", {}, guess === truth ? "✓ Right" : `✗ It is ${data.classes[truth]}`),
    );
    reading.dataset.right = guess === truth;
    sums.forEach(({ node, fill, own }, label) => {
      fill.style.height = percent(now[label], 2);
      own.style.height = percent(was[label], 2);
      own.hidden = was[label] < 0.02 || state.corrections.every((correction) => correction === null);
      node.title = `${data.classes[label]}: ${percent(now[label], 1)}`;
      node.classList.toggle("pg-true", label === truth);
    });
    const likely = sums.filter((_, label) => now[label] >= 0.01).map(({ node }) => node.title);
    chart.setAttribute("aria-label", `The probability of each sum. ${likely.join(", ")}`);
    return `The model says ${data.classes[guess]}, which is ${guess === truth ? "right" : "wrong"}.`;
  }

  function draw(news = message.textContent) {
    const decide = (corrections) => model.decide(state.picture.encoding, corrections);
    const [before, after] = [decide(noCorrections()), decide(state.corrections)];
    rows.forEach((row, column) => drawConcept(row, column, before, after));
    for (const { concept, positive, node, caption } of branches) {
      const weight = positive ? after.probs[concept] : 1 - after.probs[concept];
      caption.textContent = `if ${answerWord(positive).toLowerCase()} · counts ${percent(weight)}`;
      node.classList.toggle("pg-idle", weight < 0.05);
    }
    announcer.textContent = `${news} ${drawPrediction(before, after)}`;
    message.textContent = news;
  }

  root.replaceChildren(
    radios("groups", "Kind of picture", ...groupChoices),
    gallery,
    box(
      "stage",
      box(
        "tools",
        button(correctWorst, "Correct one"),
        button(correctAll, "Correct all"),
        button(clear, "Clear"),
        element("label", {}, showTruth, "Show true values", span("star", "★")),
      ),
      box("trees", ...model.top.map((column) => box("tree", ...conceptTree(column)))),
      box("result", shown, reading, chart, message),
    ),
    announcer,
    about(),
  );
  recall();
  addEventListener("pagehide", remember);
})();
