// Optional: the report is complete where a content policy blocks this.
const script = document.currentScript;
const filter = document.getElementById("filter");
const matches = document.getElementById("matches");
const LISTED_AT_A_TIME = 30;
const entries = [];  // A text and its address, for every page.
let filesDue = null;  // Until the first search.
let unfolded = [];

function addToSearch(more) {
  entries.push(...more);
}

function loadEntries() {
  filesDue = Number(script.dataset.files);
  for (let number = 1; number <= script.dataset.files; number++) {
    const file = document.createElement("script");
    file.src = new URL(`search-${number}.js`, script.src);
    file.onload = file.onerror = () => --filesDue || search();
    document.head.append(file);
  }
}

function element(tag, text, parent) {
  const made = parent.appendChild(document.createElement(tag));
  made.textContent = text;
  return made;
}

function search() {
  const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
  const fits = (text) => words.every((word) => text.toLowerCase().includes(word));
  for (const section of unfolded) section.open = false;
  unfolded = [...document.querySelectorAll("details:not([open])")].filter((own) => words.length && fits(own.textContent));
  for (const section of unfolded) section.open = true;
  let here = 0;
  for (const item of document.querySelectorAll(".item")) {
    item.hidden = !fits(item.textContent);
    here += !item.hidden;
  }
  matches.hidden = !words.length;
  matches.replaceChildren();
  const found = entries.filter(([text]) => fits(text));
  const counted = (number) => `${number.toLocaleString("en")} ${number === 1 ? "match" : "matches"}`;
  const onThisPage = here ? `${counted(here)} on this page. ` : "";
  if (filesDue) {
    element("p", `${onThisPage}Searching the other pages…`, matches);
  } else if (found.length) {
    element("p", `${onThisPage}${counted(found.length)} among all jobs and failures:`, matches);
  } else {
    const isInText = fits(document.querySelector("main").textContent);
    element("p", onThisPage || (isInText ? "It is in this page's text." : "Nothing that these pages list matches."), matches);
  }
  const list = element("ul", "", matches);
  const more = element("button", "", matches);
  more.onclick = () => {
    for (const [text, address] of found.slice(list.children.length, list.children.length + LISTED_AT_A_TIME)) {
      element("a", text, element("li", "", list)).href = script.dataset.root + address;
    }
    more.hidden = list.children.length === found.length;
    more.textContent = `These are the first ${list.children.length}. Show more`;
  };
  more.onclick();
}

// Or a link could lead to something that the filter hides.
document.addEventListener("click", (event) => {
  if (!filter.value || !event.target.closest("a[href*='#']")) return;
  filter.value = "";
  for (const item of document.querySelectorAll(".item")) item.hidden = false;
  matches.hidden = true;
});

filter.hidden = false;
filter.addEventListener("input", () => {
  if (filesDue === null) loadEntries();
  search();
});
