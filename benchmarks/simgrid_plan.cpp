// Plays a workflow's fixed plan in SimGrid, with no actors, for workflows.py, which writes its input.
//   apt-get install libsimgrid-dev libboost-dev
//   g++ -O2 -std=c++17 simgrid_plan.cpp -o simgrid_plan -lsimgrid
// Prints the CPU-seconds of the run alone, and when the workflow ended.
#include <simgrid/s4u.hpp>

#include <cstdio>
#include <ctime>
#include <iostream>
#include <map>
#include <set>

namespace s4u = simgrid::s4u;

int main(int argc, char** argv) {
  xbt_log_control_set("root.thres:critical");
  s4u::Engine engine(&argc, argv);
  for (auto plain : {"network/model:CM02", "network/crosstraffic:0", "network/TCP-gamma:1e15"})
    s4u::Engine::set_config(plain);
  int machines, steps, edges, files, reads;
  std::cin >> machines >> steps >> edges >> files >> reads;

  auto* zone = s4u::create_full_zone("site");
  auto* source = zone->create_host("source", 1.0)->seal();
  std::vector<s4u::Host*> hosts;
  std::vector<s4u::LinkInRoute> into, out_of;
  for (int n = 0; n < machines; n++) {
    double speed, rate;
    std::cin >> speed >> rate;
    hosts.push_back(zone->create_host("m" + std::to_string(n), speed)->seal());
    into.emplace_back(zone->create_link("in" + std::to_string(n), rate)->set_latency(0.0)->seal());
    out_of.emplace_back(zone->create_link("out" + std::to_string(n), rate)->set_latency(0.0)->seal());
  }
  auto route = [&](s4u::Host* from, s4u::Host* to, std::vector<s4u::LinkInRoute> links) {
    zone->add_route(from->get_netpoint(), to->get_netpoint(), nullptr, nullptr, links, false);
  };
  for (int n = 0; n < machines; n++) {
    route(source, hosts[n], {into[n]});
    route(hosts[n], source, {out_of[n]});
    for (int m = 0; m < machines; m++)
      if (m != n) route(hosts[n], hosts[m], {out_of[n], into[m]});
  }
  zone->seal();

  // The first and the last step stand for the source, and have no activity.
  std::vector<s4u::ExecPtr> runs(steps);
  std::vector<s4u::Host*> host_of(steps, source);
  std::vector<int> latest(machines, 0), makers(files);
  std::vector<double> sizes(files);
  std::set<std::pair<int, int>> before;
  for (int n = 2, step, machine; n < steps; n++) {
    double runtime;
    std::cin >> step >> machine >> runtime;
    runs[step] = s4u::Exec::init()->set_flops_amount(runtime);
    host_of[step] = hosts[machine];
    before.emplace(latest[machine], step);
    latest[machine] = step;
  }
  for (int n = 0, parent, child; n < edges; n++) {
    std::cin >> parent >> child;
    before.emplace(parent, child);
  }
  for (auto [parent, child] : before)
    if (runs[parent] && runs[child]) runs[parent]->add_successor(runs[child]);
  for (int n = 0; n < files; n++) std::cin >> makers[n] >> sizes[n];
  std::map<std::pair<int, std::string>, s4u::CommPtr> copies;
  for (int n = 0, step, file; n < reads; n++) {
    std::cin >> step >> file;
    if (host_of[makers[file]] == host_of[step] || !sizes[file]) continue;
    auto& copy = copies[{file, host_of[step]->get_name()}];
    if (!copy) {
      copy = s4u::Comm::sendto_init()->set_payload_size(sizes[file]);
      if (runs[makers[file]]) runs[makers[file]]->add_successor(copy);
    }
    if (runs[step]) copy->add_successor(runs[step]);
  }

  auto began = clock();
  for (int step = 1; step < steps - 1; step++) runs[step]->set_host(host_of[step])->vetoable_start();
  for (auto& [key, copy] : copies)
    copy->set_source(host_of[makers[key.first]])->set_destination(engine.host_by_name(key.second));
  engine.run();
  printf("%f %f\n", double(clock() - began) / CLOCKS_PER_SEC, s4u::Engine::get_clock());
}
