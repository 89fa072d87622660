"use strict";
// What the pages and the app share. Recorded text only ever becomes text nodes.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function tag(word) {
  const node = element("span", "tag", word);
  node.dataset.word = word;
  return node;
}

function marked(text, other) {
  if (other === null) return [text];
  const [own, others] = [text, other].map((line) => line.match(/[\p{L}\p{N}]+|./gsu) ?? []);
  const most = Math.min(own.length, others.length);
  let start = 0;
  let end = 0;
  while (start < most && own[start] === others[start]) start++;
  while (end < most - start && own.at(-1 - end) === others.at(-1 - end)) end++;
  const part = (from, to) => own.slice(from, to).join("");
  return [part(0, start), element("mark", "", part(start, own.length - end)), part(own.length - end)];
}

function comparedLine([mark, left, right]) {
  if (mark === "folded") {
    return element("tr", "", Object.assign(element("td", "folded", left), { colSpan: 2 }));
  }
  const cell = (text, other, side) =>
    text === null || mark === "same" ? element("td", "", text ?? "") : element("td", side, ...marked(text, other));
  return element("tr", "", cell(left, right, "old"), cell(right, left, "new"));
}

function section([title, content], sides) {
  if (typeof content === "string") return [element("h3", "", title), element("pre", "", content)];
  const heads = element("tr", "", ...sides.map((side) => element("th", "", side)));
  return [element("h3", "", title), element("table", "compared", heads, ...content.map(comparedLine))];
}

function switchTheme() {
  const style = document.documentElement.style;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
}

function markWords(root, words) {
  if (!words.length) return;
  const pattern = new RegExp(`(${words.map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("|")})`, "i");
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const texts = [];
  while (walker.nextNode()) if (!walker.currentNode.parentNode.matches("mark.found")) texts.push(walker.currentNode);
  for (const text of texts) {
    const pieces = text.data.split(pattern);
    if (pieces.length > 1) text.replaceWith(...pieces.map((it, n) => (n % 2 ? element("mark", "found", it) : it)));
  }
}
