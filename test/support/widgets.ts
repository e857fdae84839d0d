// The other end of the widgets controller: it records each call, and answers as a test says.
import { resource } from "../../shared/sdk.ts";
import { startReceiver } from "./ec2-nodes.ts";

export const WIDGETS = resource("test.example.com/v1", "Widget", "widgets");
export const WIDGETS_FILE = new URL("../fixtures/controllers/widgets.ts", import.meta.url);
/** The controller's settings in a simulation. */
export const SIMULATED_PUPPETEER = { url: "http://puppeteer.simulated.invalid" };

export async function startPuppeteer() {
  const receiver = await startReceiver();
  const puppeteer = puppeteerAt(receiver.url);
  receiver.answer = async ({ body }) => [200, await puppeteer.answer(body)];
  return Object.assign(puppeteer, { close: receiver.close });
}

export function simulatePuppeteer(sim) {
  const puppeteer = puppeteerAt(SIMULATED_PUPPETEER.url);
  sim.http = async ({ body }) => ({ body: await puppeteer.answer(body) });
  return puppeteer;
}

function puppeteerAt(url: string) {
  const running = new Map();
  const puppeteer = {
    settings: { url },
    calls: [],
    /** By the name of an object or key: a function that gives the order for a call. It may take its time. */
    orders: new Map(),
    /** The keys that were ever in two calls at once. */
    overlaps: [],
    callsFor: (name, step = "reconcile") => puppeteer.calls.filter((call) => call.name === name && call.step === step),
    /** For a call whose invocation has been killed. */
    forget: () => running.clear(),
    answer,
  };
  async function answer(body: string) {
    const call = JSON.parse(body);
    const key = `${call.cluster} ${call.name}`;
    puppeteer.calls.push(call);
    if (running.has(key)) puppeteer.overlaps.push(key);
    running.set(key, call);
    try {
      return (await puppeteer.orders.get(call.name)?.(call)) ?? {};
    } finally {
      if (running.get(key) === call) running.delete(key);
    }
  }
  return puppeteer;
}
