// While #live holds something marked data-pending, fetch the page again and swap that part in.
const live = document.getElementById("live");

async function refresh() {
  if (!live?.querySelector("[data-pending]")) return;
  try {
    const response = await fetch(location.href);
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html").getElementById("live");
    if (fresh && fresh.innerHTML !== live.innerHTML) live.innerHTML = fresh.innerHTML;
  } finally {
    setTimeout(refresh, 500);
  }
}

refresh();
