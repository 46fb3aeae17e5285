#include "server/telemetry/metrics.h"

#include <unistd.h>

#include <exception>
#include <fstream>
#include <utility>

#include "absl/strings/str_format.h"
#include "base/text.h"
#include "prometheus/counter.h"
#include "prometheus/exposer.h"
#include "prometheus/gauge.h"
#include "prometheus/histogram.h"
#include "prometheus/registry.h"
#include "runtime/engine.h"
#include "server/security/security.h"

namespace quantd {
namespace {

using prometheus::MetricFamily;
using prometheus::MetricType;

prometheus::ClientMetric& AddSample(MetricFamily& family, int64_t value) {
  prometheus::ClientMetric& sample = family.metric.emplace_back();
  sample.gauge.value = sample.counter.value = static_cast<double>(value);
  return sample;
}

int64_t ResidentBytes() {
  int64_t mapped_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * sysconf(_SC_PAGE_SIZE);
}

// What is read at each scrape, and so costs a call nothing.
class ServerState final : public prometheus::Collectable {
 public:
  ServerState(Engine& engine, const Security& security) : engine_(engine), security_(security) {}

  std::vector<MetricFamily> Collect() const override {
    std::vector<MetricFamily> families;
    const auto gauge = [&](const char* name, const char* help, int64_t value) {
      AddSample(families.emplace_back(MetricFamily{name, help, MetricType::Gauge}), value);
    };
    const MemoryBudget& budget = engine_.budget();
    gauge("quantd_memory_budget_bytes", "The memory budget.", budget.total_bytes());
    gauge("quantd_memory_reserved_bytes", "The part of the budget that calls hold.",
          budget.reserved_bytes());
    gauge("quantd_queued_requests", "Calls that wait for memory.", budget.queue_length());
    gauge("process_resident_memory_bytes", "The process's resident memory.", ResidentBytes());

    MetricFamily& stale = families.emplace_back(
        MetricFamily{"quantd_credentials_stale",
                     "1 while a file cannot be used, and its earlier contents stay in force.",
                     MetricType::Gauge});
    for (const auto& [kind, reading] : security_.LatestReadings())
      AddSample(stale, reading.ok() ? 0 : 1).label = {{"file", kind}};

    const std::vector<DeviceReport> reports = engine_.pool().Report();
    const auto by_device = [&](const char* name, const char* help, MetricType type,
                               int64_t (*value)(const DeviceReport&)) {
      MetricFamily& family = families.emplace_back(MetricFamily{name, help, type});
      for (const DeviceReport& report : reports)
        AddSample(family, value(report)).label = {{"device", report.info.name}};
    };
    by_device("quantd_device_up", "1 if the device serves, and 0 if it is quarantined.",
              MetricType::Gauge, [](const DeviceReport& r) { return int64_t{!r.quarantined}; });
    by_device("quantd_device_problems", "Its fault, and the kinds of launch that it gets wrong.",
              MetricType::Gauge, [](const DeviceReport& r) { return std::ssize(r.problems); });
    by_device("quantd_device_slabs_in_flight", "Slabs that are running or waiting on the device.",
              MetricType::Gauge, [](const DeviceReport& r) { return r.slabs_in_flight; });
    by_device("quantd_device_slabs_total", "Slabs that the device has finished.",
              MetricType::Counter, [](const DeviceReport& r) { return r.slabs_done; });
    by_device("quantd_device_memory_used_bytes", "The device's own memory that is in use.",
              MetricType::Gauge, [](const DeviceReport& r) { return r.memory.used_bytes; });
    by_device("quantd_device_memory_bytes", "The device's own memory.", MetricType::Gauge,
              [](const DeviceReport& r) { return r.memory.total_bytes; });
    return families;
  }

 private:
  Engine& engine_;
  const Security& security_;
};

// Sets of devices would make too many labels.
std::string DeviceLabel(const std::vector<std::string>& devices) {
  return devices.empty() ? "" : devices.size() == 1 ? devices[0] : "several";
}

class PrometheusMetrics final : public Metrics {
 public:
  PrometheusMetrics(const std::string& address, Engine& engine, const Security& security)
      : state_(std::make_shared<ServerState>(engine, security)),
        exposer_({"listening_ports", address, "num_threads", "4", "request_timeout_ms", "5000"}) {
    exposer_.RegisterCollectable(registry_);
    exposer_.RegisterCollectable(state_);
  }

  int port() const override { return exposer_.GetListeningPorts().front(); }

  void CallBegan() override { in_flight_.Increment(); }

  void CallEnded(const CallRecord& record) override {
    const std::string op(record.op);
    if (!op.empty()) {
      received_.Add({{"op", op}}).Increment(static_cast<double>(record.bytes_in));
      sent_.Add({{"op", op}}).Increment(static_cast<double>(record.bytes_out));
    }
    if (!op.empty() && record.status.ok()) {
      latency_.Add({{"op", op}, {"device", DeviceLabel(record.devices)}}, seconds_)
          .Observe(absl::ToDoubleSeconds(record.time));
    }
    if (record.queue_time > absl::ZeroDuration())
      queue_time_.Observe(absl::ToDoubleSeconds(record.queue_time));
    requests_
        .Add({{"method", std::string(record.method)},
              {"op", op},
              {"code", absl::StatusCodeToString(record.status.code())}})
        .Increment();
    in_flight_.Decrement();
  }

 private:
  template <class Builder>
  auto Declare(Builder builder, const char* name, const char* help)
      -> decltype(builder.Register(std::declval<prometheus::Registry&>())) {
    return builder.Name(name).Help(help).Register(*registry_);
  }

  const prometheus::Histogram::BucketBoundaries seconds_ = {
      0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05,
      0.1,    0.25,    0.5,    1,     2.5,    5,     10,   30,    120};
  const std::shared_ptr<prometheus::Registry> registry_ = std::make_shared<prometheus::Registry>();
  prometheus::Family<prometheus::Counter>& requests_ =
      Declare(prometheus::BuildCounter(), "quantd_requests_total", "Calls that have ended.");
  prometheus::Family<prometheus::Counter>& received_ = Declare(
      prometheus::BuildCounter(), "quantd_received_bytes_total", "Bytes of ended calls' requests.");
  prometheus::Family<prometheus::Counter>& sent_ = Declare(
      prometheus::BuildCounter(), "quantd_sent_bytes_total", "Bytes of ended calls' replies.");
  prometheus::Family<prometheus::Histogram>& latency_ =
      Declare(prometheus::BuildHistogram(), "quantd_request_duration_seconds",
              "How long successful calls of an operator took.");
  prometheus::Histogram& queue_time_ =
      Declare(prometheus::BuildHistogram(), "quantd_queue_duration_seconds",
              "How long the calls that had to wait for memory waited.")
          .Add({}, seconds_);
  prometheus::Gauge& in_flight_ =
      Declare(prometheus::BuildGauge(), "quantd_requests_in_flight", "Calls that are open.")
          .Add({});
  const std::shared_ptr<ServerState> state_;
  prometheus::Exposer exposer_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Metrics>> Metrics::Serve(const std::string& address, Engine& engine,
                                                        const Security& security) {
  try {
    return std::make_unique<PrometheusMetrics>(address, engine, security);
  } catch (const std::exception&) {
    return absl::UnavailableError(absl::StrFormat(
        "cannot serve metrics on %s; check that it is an address of this machine and not in use",
        Quote(address)));
  }
}

}  // namespace quantd
