// What depends on the reader's screen. The rest of a page is finished by tools/website.py.

// A table that is wider than its place becomes one card for each row.
function fitTable(table) {
  table.classList.remove("cards");
  const place = table.parentElement;
  table.classList.toggle("cards", place.scrollWidth > place.clientWidth || table.scrollWidth > table.clientWidth + 2);
}

// A tap on a picture shows it over the page, at a size at which its labels can be read.
function enlarge(picture) {
  const dialog = document.createElement("dialog");
  dialog.className = "enlarged";
  dialog.ariaLabel = "Enlarged figure";
  dialog.innerHTML = "<button>Close</button><img>";
  Object.assign(dialog.lastChild, { src: picture.src, alt: picture.alt });
  dialog.style.setProperty("--natural-width", `${picture.naturalWidth}px`);
  dialog.style.setProperty("--aspect", picture.naturalWidth / picture.naturalHeight);
  dialog.onclick = () => dialog.close();
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
}

document.addEventListener("DOMContentLoaded", () => {
  for (const picture of document.querySelectorAll("article img")) {
    picture.tabIndex = 0;
    picture.onclick = (event) => {
      event.preventDefault();
      enlarge(picture);
    };
    picture.onkeydown = (event) => event.key === "Enter" && picture.onclick(event);
  }
});

window.addEventListener("load", async () => {
  await window.MathJax?.startup?.promise;
  const fitTables = () => document.querySelectorAll("article table:has(thead)").forEach(fitTable);
  fitTables();
  window.addEventListener("resize", fitTables);
  document.addEventListener("toggle", fitTables, true);
  // Formulas and tables have moved the section that a link asked for. After a reload, keep the reader's place.
  if (performance.getEntriesByType("navigation")[0]?.type === "navigate") {
    document.querySelector(":target")?.scrollIntoView({ behavior: "instant" });
  }
  document.documentElement.classList.add("settled");
});

// Search results quote prose, not code or LaTeX. From a folder, a browser may not read the pages to quote them.
DOCUMENTATION_OPTIONS.SHOW_SEARCH_SUMMARY = location.protocol !== "file:";
document.addEventListener("DOMContentLoaded", () => {
  if (typeof Search === "undefined") return;
  // A heading that holds the whole query ranks above pages that only hold its words. An API name has a description.
  Scorer.score = ([, , anchor, description, score]) => (anchor && !description ? score + 30 : score);
  const toText = Search.htmlToText;
  Search.htmlToText = (html, anchor) => {
    const page = new DOMParser().parseFromString(html, "text/html");
    page.querySelectorAll(".cell, pre, div.math, table .heading, .onlyprint, .bd-header-article").forEach((part) => part.remove());
    page.querySelectorAll("span.math").forEach((formula) => {
      const symbol = formula.textContent.match(/^\\\(([\w ]+)\\\)$/); // such as T_2
      formula.replaceWith(symbol ? symbol[1].replaceAll("_", "") : "…");
    });
    return toText(page.documentElement.outerHTML, anchor);
  };
});
