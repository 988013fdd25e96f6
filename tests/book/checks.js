// What test_pages.py looks for in an open page. Each check returns a list of problems.
(() => {
  const MIN_FORMULA_FONT_SIZE_PX = 12; // pixels to the em, the size of our code
  const article = document.querySelector("article");
  const queryAll = (selector) => [...article.querySelectorAll(selector)];
  const queryVisible = (selector) => queryAll(selector).filter((element) => element.checkVisibility());
  const getExcerpt = (element) => element.textContent.replace(/\s+/g, " ").trim().slice(0, 90);
  const formatProblems = (problem, elements, describe = getExcerpt) =>
    elements.map((element) => `${problem} ${describe(element)}`);

  // Whether an element overflows the article, or an ancestor that clips it or would need scrolling.
  function isCutOff(element) {
    const { left, right } = element.getBoundingClientRect();
    if (element instanceof HTMLElement && element.scrollWidth > element.clientWidth + 2) return true;
    for (let ancestor = element.parentElement; ancestor; ancestor = ancestor.parentElement) {
      const bounds = ancestor.getBoundingClientRect();
      const isClipping = ancestor === article || getComputedStyle(ancestor).overflowX !== "visible";
      if (isClipping && bounds.width && (left < bounds.left - 1.5 || right > bounds.right + 1.5)) return true;
    }
    return false;
  }

  const getFontSize = (formula) => (1000 * formula.getBoundingClientRect().width) / formula.viewBox.baseVal.width;
  const describeFormula = (formula) => getExcerpt(formula.parentElement);

  function findLayoutProblems() {
    const width = document.documentElement.clientWidth;
    const formulas = queryVisible("mjx-container > svg");
    const results = queryVisible(":is(.cell_output, .highlight-text, .highlight-none) pre");
    const otherElements = queryVisible(":not(mjx-container *, pre *, table *)");
    return [
      ...(document.documentElement.scrollWidth > width ? ["the page is too wide"] : []),
      ...formatProblems("cut off: formula", formulas.filter(isCutOff), describeFormula),
      ...formatProblems(
        "too small: formula",
        formulas.filter((formula) => getFontSize(formula) < MIN_FORMULA_FONT_SIZE_PX),
        (formula) => `at ${getFontSize(formula).toFixed(1)} px: ${describeFormula(formula)}`,
      ),
      ...formatProblems("cut off: table", queryVisible("table").filter(isCutOff)),
      ...formatProblems("too wide to stay a table:", width > 1000 ? queryVisible("table.cards") : []),
      ...formatProblems(
        "cards omit cells that span rows:",
        queryVisible('table.cards:has([rowspan]:not([rowspan="1"]))'),
      ),
      ...formatProblems("cut off: result", results.filter(isCutOff)),
      ...formatProblems("cut off: link", [...document.querySelectorAll(".prev-next-title")].filter(isCutOff)),
      ...formatProblems(
        "overflows the viewport:",
        otherElements.filter((element) => element.getBoundingClientRect().right > width + 1).slice(0, 3),
      ),
    ];
  }

  function findContentProblems() {
    const prose = article.cloneNode(true);
    prose.querySelectorAll("pre, code, script, style, mjx-container").forEach((element) => element.remove());
    const images = queryVisible("img");
    const describeImage = (image) => (image.alt || image.src).slice(0, 90);
    const getCaption = (image) => image.closest("figure")?.querySelector("figcaption .caption-text")?.textContent ?? "";
    const hasNoOutput = (code) => !code.nextElementSibling?.matches(".highlight-text, figure");
    return [
      ...formatProblems("broken image:", queryAll("img").filter((image) => !image.naturalWidth), describeImage),
      ...formatProblems("no alt text:", images.filter(({ alt }) => !alt || /\.(png|svg|jpe?g)$/.test(alt)), describeImage),
      ...formatProblems(
        "no caption that says measured or simulated:",
        images.filter((image) => !/measured|simulated|^\s*schematic/i.test(getCaption(image))),
        describeImage,
      ),
      ...formatProblems("a solution shows no output:", queryAll(".solution .highlight-python").filter(hasNoOutput)),
      ...formatProblems("formula not typeset:", queryAll(".math").filter((math) => !math.querySelector("mjx-container"))),
      ...formatProblems("bad formula:", queryAll('[data-mml-node="merror"], [data-mml-node="mtext"][fill="red"]'), (element) =>
        getExcerpt(element.closest("mjx-container")),
      ),
      ...formatProblems("raw markup:", prose.textContent.match(/.{0,30}(\{[a-z:]+\}|\$|:::|```).{0,30}/g) ?? [], String),
    ];
  }

  window.checks = { findLayoutProblems, findContentProblems };
})();
