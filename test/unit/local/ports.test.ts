import { createServer } from "node:net";
import { expect, onTestFinished, test, vi } from "vitest";
import { freePort, listen } from "../../../infra/local/ports.ts";

test("a port is not given out again while its program has yet to bind it", async () => {
  const random = vi.spyOn(Math, "random");
  onTestFinished(() => random.mockRestore());
  const first = await freePort();
  random.mockReturnValueOnce(random.mock.results.at(-1).value);
  expect(await freePort()).not.toBe(first);

  const server = createServer();
  onTestFinished(() => server.close());
  expect(await listen(server, first)).toBe(first);
});
