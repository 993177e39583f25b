// Takes files and folders from the user to the service's blob store.
"use strict";

const MOST_FILES = 100000;
const utf8 = (text) => new TextEncoder().encode(text);

// Gives [path, file] for each file under a dropped entry.
async function filesIn(entry, found = []) {
  if (entry.isFile) {
    found.push([entry.fullPath.slice(1), await new Promise((...ends) => entry.file(...ends))]);
    return found;
  }
  const reader = entry.createReader();
  while (found.length <= MOST_FILES) {
    const batch = await new Promise((...ends) => reader.readEntries(...ends));
    if (!batch.length) break;
    for (const child of batch) if (!child.name.startsWith(".")) await filesIn(child, found);
  }
  return found;
}

function tarHeader(name, size, kind) {
  const header = new Uint8Array(512);
  header.set(name.subarray(0, 100));
  header.set(utf8("0000644"), 100);
  header.set(utf8(size.toString(8).padStart(11, "0")), 124);
  header.set(utf8(`        ${kind}`), 148); // the checksum counts its own place as spaces
  header.set(utf8("ustar  "), 257);
  const checksum = header.reduce((sum, byte) => sum + byte);
  header.set(utf8(`${checksum.toString(8).padStart(6, "0")}\0`), 148);
  return header;
}

// A tar needs no checksum of a file's content, so nothing is read until it is sent. It has no
// dates and a fixed order, so the same folder gives the same blob, and its stages are cached.
function tarOf(files) {
  const parts = [];
  const add = (name, content, kind) => {
    parts.push(tarHeader(name, content.size, kind), content, new Uint8Array(-content.size & 511));
  };
  for (const [path, file] of files.toSorted(([a], [b]) => (a < b ? -1 : 1))) {
    const name = utf8(path);
    if (name.length > 100) add(utf8("././@LongLink"), new Blob([name, "\0"]), "L");
    add(name, file, "0");
  }
  return new Blob([...parts, new Uint8Array(1024)]);
}

// Gives the digest. It rejects with the request, which has the status and the refusal.
function upload(blob, csrf, progress, signal) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest(); // since fetch cannot tell of an upload's progress
    request.open("POST", "/uploads");
    for (const header of Object.entries({ ...BY_SCRIPT, "X-CSRF-Token": csrf })) {
      request.setRequestHeader(...header);
    }
    request.upload.onprogress = ({ loaded, total }) => (progress.value = loaded / (total || 1));
    request.onloadend = () =>
      request.status === 200 ? resolve(JSON.parse(request.responseText).sha256) : reject(request);
    signal.addEventListener("abort", () => request.abort());
    request.send(blob);
  });
}
