"use strict";
const PAGE = 12;
const [SPEARMAN, P] = [3, 4];

// p-values travel as logarithms, because many are too small for a double.
function fromLog(log10) {
  if (log10 > -3) return (10 ** log10).toPrecision(2);
  const exponent = Math.floor(log10);
  return `${Math.min(10 ** (log10 - exponent), 9.9).toFixed(1)}e${exponent}`;
}
const fixed = (value) => value.toFixed(3);
const qvalue = (value) => (value < 1e-300 ? "< 1e-300" : fromLog(Math.log10(value)));
const FORMATS = [String, String, fixed, fixed, fromLog, qvalue, (n) => n.toLocaleString("en")];

for (const box of document.querySelectorAll(".discoveries")) {
  const find = (selector) => box.querySelector(selector);
  const rows = JSON.parse(find("script").textContent);
  const headers = [...box.querySelectorAll("th")];
  let [page, sorted, sign] = [0, P, 1];

  function matches(row, words, missedOnly) {
    const names = `${row[0]} ${row[1]}`.toLowerCase();
    const weak = row[SPEARMAN] !== null && Math.abs(row[SPEARMAN]) < 0.2;
    return words.every((word) => names.includes(word)) && (weak || !missedOnly);
  }

  function show(newPage) {
    page = newPage;
    const words = find("[type=search]").value.toLowerCase().split(/\s+/);
    const found = rows.filter((row) => matches(row, words, find("[type=checkbox]").checked));
    const [first, last] = [page * PAGE, Math.min(found.length, (page + 1) * PAGE)];
    find("tbody").replaceChildren();
    for (const row of found.slice(first, last)) {
      const line = find("tbody").insertRow();
      row.forEach((value, k) => {
        const cell = line.insertCell();
        cell.textContent = value === null ? "" : FORMATS[k](value);
        if (k > 1) cell.className = "number";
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
      sign = k === sorted ? -sign : k === 2 || k === SPEARMAN ? -1 : 1;
      sorted = k;
      const compare = k < 2 ? new Intl.Collator("en", { numeric: true }).compare : (a, b) => a - b;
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
