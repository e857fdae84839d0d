// What runs in a pod's namespace: `serve TEXT`, or `fetch URL TIMES`, which prints the distinct answers as JSON.
import { createServer, get } from "node:http";
import { text } from "node:stream/consumers";

const [role, argument, times] = process.argv.slice(2);
const NO_ANSWER = "no answer";

const fetchOnce = () =>
  new Promise((resolve) => {
    const options = { agent: false, signal: AbortSignal.timeout(1000) };
    get(argument, options, (response) => resolve(text(response).catch(() => NO_ANSWER))).on("error", () =>
      resolve(NO_ANSWER),
    );
  });

if (role === "serve") createServer((_, response) => response.end(argument)).listen(8080);
else {
  const answers = new Set();
  for (let i = 0; i < Number(times) && !answers.has(NO_ANSWER); i++) answers.add(await fetchOnce());
  console.log(JSON.stringify([...answers].sort()));
}
