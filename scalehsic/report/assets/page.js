"use strict";
const PAGE = 12;

// p-values travel as logarithms, because many are too small for a double.
function fromLog(log10) {
  if (log10 > -3) return (10 ** log10).toPrecision(2);
  const exponent = Math.floor(log10);
  return `${Math.min(10 ** (log10 - exponent), 9.9).toFixed(1)}e${exponent}`;
}
const fixed = (value) => value.toFixed(3);
const qvalue = (value) => (value < 1e-300 ? "< 1e-300" : fromLog(Math.log10(value)));
const whole = (value) => value.toLocaleString("en");
// The columns of numbers. Any other is text.
const FORMATS = { lag: String, normalized: fixed, spearman: fixed, log10_pvalue: fromLog, qvalue, n: whole };

for (const box of document.querySelectorAll(".discoveries")) {
  const find = (selector) => box.querySelector(selector);
  const rows = JSON.parse(find("script").textContent);
  const headers = [...box.querySelectorAll("th")];
  const names = headers.map((header) => header.dataset.name);
  let [page, sorted, sign] = [0, names.indexOf("log10_pvalue"), 1];

  function matches(row, words, missedOnly) {
    const pair = `${row[0]} ${row[1]}`.toLowerCase();
    return words.every((word) => pair.includes(word)) && (row.at(-1) || !missedOnly);
  }

  function show(newPage) {
    page = newPage;
    const words = find("[type=search]").value.toLowerCase().split(/\s+/);
    const found = rows.filter((row) => matches(row, words, find("[type=checkbox]").checked));
    const [first, last] = [page * PAGE, Math.min(found.length, (page + 1) * PAGE)];
    find("tbody").replaceChildren();
    for (const row of found.slice(first, last)) {
      const line = find("tbody").insertRow();
      names.forEach((name, k) => {
        const cell = line.insertCell();
        cell.textContent = row[k] === null ? "" : (FORMATS[name] ?? String)(row[k]);
        cell.className = headers[k].className;
      });
    }
    find("[role=status]").textContent = found.length
      ? `${first + 1}–${last} of ${found.length.toLocaleString("en")}`
      : "No pair in this table matches.";
    find(".previous").disabled = page === 0;
    find(".next").disabled = last === found.length;
  }

  headers.forEach((header, k) =>
    header.addEventListener("click", () => {
      sign = k === sorted ? -sign : ["normalized", "spearman"].includes(names[k]) ? -1 : 1;
      sorted = k;
      const compare = names[k] in FORMATS ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
      rows.sort((a, b) => sign * compare(a[k], b[k]));
      headers.forEach((other) => other.removeAttribute("aria-sort"));
      header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      show(0);
    }),
  );
  box.addEventListener("input", () => show(0));
  find(".previous").addEventListener("click", () => show(page - 1));
  find(".next").addEventListener("click", () => show(page + 1));
  show(0);
}
