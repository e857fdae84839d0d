// A Node's addresses, in the order that cloud-controller-manager gives them: the first is the Node's primary IP.
import { isIP } from "node:net";
import { type Cidr, type Instance, type Node, tryParseCidr } from "../../shared/sdk.ts";
import { PROVIDED_IP } from "./node-state.ts";
import type { Settings } from "./settings.ts";

export interface Address {
  type: string;
  address: string;
}

export type Families = Settings["ipFamilies"];

export function addressesFor(node: Node, instance: Instance, families: Families): Address[] | { problem: string } {
  const addresses = families.flatMap((family) => (family === "ipv4" ? ipv4Of(instance) : ipv6Of(instance)));
  const about = `instance ${instance.InstanceId}`;
  const ips = addresses.filter(({ type }) => type.endsWith("IP"));
  if (ips.length === 0) return { problem: `${about} has no ${families.join(" or ")} address` };
  const unreadable = ips.find(({ address }) => !parseIp(address));
  if (unreadable) return { problem: `EC2 gives ${about} the invalid address ${JSON.stringify(unreadable.address)}` };

  if (!families.includes("ipv4")) addresses.push(...entry("InternalDNS", instance.PrivateDnsName));
  if (!addresses.some(isHostname)) addresses.push(...(node.status?.addresses ?? []).filter(isHostname));
  const provided = node.metadata.annotations?.[PROVIDED_IP];
  // Only an interface's first IPv6 address is listed unasked, but any may be asked for.
  const spare = families.includes("ipv6") ? ipv6Of(instance, 1, Infinity) : [];
  return provided === undefined ? addresses : preferring(provided, addresses, spare, about);
}

/** The provided IPs come first, and displace the other addresses of their types. */
function preferring(
  provided: string,
  addresses: Address[],
  spare: Address[],
  about: string,
): Address[] | { problem: string } {
  const texts = provided.split(",");
  const ips = texts.map(parseIp);
  const isPair = ips.length === 2 && ips[0]?.family !== ips[1]?.family && ips.every((ip) => ip?.first);
  if (!(ips.length === 1 ? ips[0] : isPair)) {
    const value = JSON.stringify(provided.slice(0, 100));
    return { problem: `${PROVIDED_IP} must be one IP, or an IPv4 and an IPv6 joined by a comma, not ${value}` };
  }
  const chosen: Address[] = [];
  for (const [i, ip] of ips.entries()) {
    const matches = [...addresses, ...spare].filter(({ address }) => sameIp(parseIp(address), ip));
    if (matches.length === 0) return { problem: `${PROVIDED_IP} names ${texts[i]}, which ${about} does not have` };
    chosen.push(...matches);
  }
  return [...chosen, ...addresses.filter(({ type }) => !chosen.some((each) => each.type === type))];
}

function ipv4Of(instance: Instance): Address[] {
  const privateIps = interfacesOf(instance).flatMap(({ PrivateIpAddresses = [] }) => PrivateIpAddresses);
  return [
    ...privateIps.flatMap(({ PrivateIpAddress }) => entry("InternalIP", PrivateIpAddress)),
    ...entry("ExternalIP", instance.PublicIpAddress),
    ...entry("InternalDNS", instance.PrivateDnsName),
    ...entry("Hostname", instance.PrivateDnsName),
    ...entry("ExternalDNS", instance.PublicDnsName),
  ];
}

function ipv6Of(instance: Instance, from = 0, to = 1): Address[] {
  const ips = interfacesOf(instance).flatMap(({ Ipv6Addresses = [] }) => Ipv6Addresses.slice(from, to));
  return ips.flatMap(({ Ipv6Address }) => entry("InternalIP", Ipv6Address));
}

/** Every network card has a device 0, and EC2 lists interfaces in any order, so ties must not be left to it. */
function interfacesOf({ NetworkInterfaces = [] }: Instance) {
  const last = Number.MAX_SAFE_INTEGER;
  return NetworkInterfaces.filter(({ Status }) => Status === "in-use").sort(
    (a, b) =>
      (a.Attachment?.DeviceIndex ?? last) - (b.Attachment?.DeviceIndex ?? last) ||
      (a.Attachment?.NetworkCardIndex ?? 0) - (b.Attachment?.NetworkCardIndex ?? 0) ||
      (a.NetworkInterfaceId ?? "").localeCompare(b.NetworkInterfaceId ?? ""),
  );
}

const entry = (type: string, address: string | undefined): Address[] => (address ? [{ type, address }] : []);
const isHostname = ({ type }: Address) => type === "Hostname";
const sameIp = (a?: Cidr, b?: Cidr) => a?.family === b?.family && a?.first === b?.first;

function parseIp(text: string): Cidr | undefined {
  const family = isIP(text);
  return family ? tryParseCidr(`${text}/${family === 4 ? 32 : 128}`) : undefined;
}
