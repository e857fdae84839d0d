import { metric } from "../../shared/sdk.ts";

export const metrics = {
  forwarded: metric("EventsForwarded"),
  storm: metric("ForwardStormSeconds", "Seconds", ["Cluster"]),
};
