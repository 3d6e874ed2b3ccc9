// The ns-3 model of simulators.py: one pair of point-to-point devices per link, and no IP stack.
// Standard input has the capacities (bit/s), the paths, and then each message's interarrival time
// (s), demand index and size (bytes). It prints the message-hops and the mean delay (s).

#include <ns3/core-module.h>
#include <ns3/network-module.h>
#include <ns3/point-to-point-module.h>

#include <iostream>
#include <vector>

using namespace ns3;

struct Message { double born; size_t demand, hop; };

const uint16_t ETHER_TYPE = 0x800;
const uint32_t PPP_HEADER = 2;
std::vector<Ptr<NetDevice>> links;
std::vector<std::vector<size_t>> paths;
std::vector<Message> messages;  // indexed by packet UID
double hops = 0, totalDelay = 0;

bool Forward(Ptr<NetDevice>, Ptr<const Packet> packet, uint16_t, const Address&) {
  Message& message = messages[packet->GetUid()];
  if (message.hop == paths[message.demand].size()) {
    hops += message.hop;
    totalDelay += Simulator::Now().GetSeconds() - message.born;
    return true;
  }
  Ptr<NetDevice> link = links[paths[message.demand][message.hop++]];
  return link->Send(packet->Copy(), link->GetBroadcast(), ETHER_TYPE);
}

void SendNext() {
  double gap, size;
  size_t demand;
  if (!(std::cin >> gap >> demand >> size)) return;
  Simulator::Schedule(Seconds(gap), [=] {
    messages.push_back({Simulator::Now().GetSeconds(), demand, 0});
    Forward(nullptr, Create<Packet>(uint32_t(size) - PPP_HEADER), ETHER_TYPE, Address());
    SendNext();
  });
}

int main() {
  std::ios::sync_with_stdio(false);
  Time::SetResolution(Time::PS);
  size_t count;
  std::cin >> count;
  PointToPointHelper helper;
  helper.DisableFlowControl();
  helper.SetQueue("ns3::DropTailQueue", "MaxSize", StringValue("1000000p"));
  for (uint64_t capacity; links.size() < count && std::cin >> capacity;) {
    helper.SetDeviceAttribute("DataRate", DataRateValue(DataRate(capacity)));
    NetDeviceContainer ends = helper.Install(CreateObject<Node>(), CreateObject<Node>());
    ends.Get(1)->SetReceiveCallback(MakeCallback(Forward));
    links.push_back(ends.Get(0));
  }
  std::cin >> count;
  paths.resize(count);
  for (auto& path : paths) {
    std::cin >> count;
    path.resize(count);
    for (size_t& link : path) std::cin >> link;
  }
  SendNext();
  Simulator::Run();
  std::cout << hops << " " << totalDelay / messages.size() << "\n";
}
