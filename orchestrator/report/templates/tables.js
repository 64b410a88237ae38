function sortBy(header) {
  const body = header.closest("table").tBodies[0];
  const direction = header.ariaSort === "ascending" ? -1 : 1;
  for (const other of header.parentNode.cells) other.removeAttribute("aria-sort");
  header.ariaSort = direction === 1 ? "ascending" : "descending";
  const text = (row) => row.cells[header.cellIndex].textContent;
  const rows = [...body.rows].sort((a, b) => {
    const [x, y] = [text(a), text(b)];
    if (!x || !y) return !x - !y; // undefined metrics stay last
    return direction * (parseFloat(x) - parseFloat(y) || x.localeCompare(y));
  });
  body.append(...rows);
}

for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => sortBy(button.parentNode));
}

document.querySelector("#filter").addEventListener("input", (event) => {
  const words = event.target.value.toLowerCase().split(/\s+/);
  for (const row of document.querySelectorAll("table.methods tbody tr")) {
    const text = [...row.cells].map((cell) => cell.textContent.toLowerCase()).join(" ");
    row.hidden = !words.every((word) => text.includes(word));
  }
});
