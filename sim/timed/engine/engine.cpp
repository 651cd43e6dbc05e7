// library.py calls these. Every request and answer is a list of integers, in which a list is its length
// and then its items.
#include "accounts.h"
#include "tracer.h"

namespace {

struct Engine {
  std::vector<Trace> traces;  // They are the last kernel's, by the activity that was held.
  Curves curves;
  std::optional<Replay> replay;
  std::optional<Accounts> accounts;
  Integers owners, answer;
};

struct Request {
  const int64_t *at;

  int64_t one() { return *at++; }
  Integers list() {
    int64_t length = one();
    at += length;
    return Integers(at - length, at);
  }
};

// Rates and costs come as multiples of this.
constexpr double UNIT = 1.0 / (1 << 30);

const int64_t *reply(Engine *engine, const Integers &values) {
  engine->answer = {int64_t(values.size())};
  engine->answer.insert(engine->answer.end(), values.begin(), values.end());
  return engine->answer.data();
}

}  // namespace

extern "C" {

Engine *open_engine() { return new Engine; }
void close_engine(Engine *engine) { delete engine; }

// Answers with the activity in which each column counts, or with nothing if a trace does not fold.
const int64_t *trace_kernel(Engine *engine, const int64_t *values) {
  Request request{values};
  Program program;
  program.nodes.resize(request.one());
  for (Node &node : program.nodes) {
    Integers fields = request.list();
    node = {Op(fields[0]), Integers(fields.begin() + 1, fields.end())};
  }
  program.start = request.list();
  program.next = request.list();
  program.columns = request.list();
  program.activities = request.one();
  engine->traces.clear();
  Integers owners(program.columns.size());
  for (int held = 0; held < program.activities; held++) {
    std::optional<Trace> trace = Tracer(program).run(held);
    if (!trace) return reply(engine, {});
    for (const Segment &step : *trace) {
      if (!step.parts.empty()) continue;
      auto activity = std::find(step.counts.begin(), step.counts.end(), 1) - step.counts.begin();
      for (size_t column = 0; column < step.counts.size(); column++)
        if (step.counts[column]) owners[column] = activity;
    }
    engine->traces.push_back(std::move(*trace));
  }
  return reply(engine, owners);
}

const int64_t *project_curve(Engine *engine, const int64_t *values) {
  return reply(engine, {engine->curves.project(engine->traces[values[0]], values[1], values[2], values[3])});
}

const int64_t *build_curve(Engine *engine, const int64_t *values) {
  Request request{values};
  Curves::Path path;
  for (int64_t runs = request.one(); runs > 0; runs--) {
    Integers run = request.list();
    Curves::Path stair;
    Curves::stair(stair, run[0], run[1]);
    engine->curves.repeat(path, stair, run[2]);
  }
  return reply(engine, {engine->curves.add(path)});
}

// A second replay goes on from where the first stopped.
const int64_t *start_replay(Engine *engine, const int64_t *values) {
  Request request{values};
  int64_t grain = request.one();
  engine->owners = request.list();
  std::vector<Bound> bounds(request.one());
  for (Bound &bound : bounds) {
    Integers f = request.list();
    bound = {int(f[0]), int(f[1]), int(f[2]), int(f[3]), f[4], f[5], int(f[6]), int(f[7])};
  }
  std::vector<Resource> resources(request.one());
  for (Resource &resource : resources) {
    Integers fields = request.list();
    resource.rate = fields[0] * UNIT;
    for (size_t n = 1; n < fields.size(); n += 2) resource.users.emplace_back(fields[n], fields[n + 1] * UNIT);
  }
  engine->accounts.reset();
  Integers start = engine->replay ? engine->replay->steps : Integers(engine->owners.size());
  engine->replay.emplace(engine->curves, start, bounds, resources, grain);
  return reply(engine, {});
}

const int64_t *advance_replay(Engine *engine, const int64_t *values) {
  Replay &replay = *engine->replay;
  auto arrived = [&] { return replay.steps[values[0]] >= values[1]; };
  bool alive = true;
  for (int64_t ticks = 0; ticks < values[2] && alive && !arrived(); ticks++) {
    alive = replay.advance();
    if (engine->accounts) engine->accounts->record();
  }
  return reply(engine, {replay.tick * replay.grain, arrived(), alive});
}

const int64_t *open_accounts(Engine *engine, const int64_t *) {
  engine->accounts.emplace(*engine->replay, engine->owners);
  return reply(engine, {});
}

const int64_t *read_steps(Engine *engine, const int64_t *) { return reply(engine, engine->replay->steps); }

const int64_t *read_causes(Engine *engine, const int64_t *) {
  return reply(engine, Integers(engine->replay->cause.begin(), engine->replay->cause.end()));
}

const int64_t *read_waits(Engine *engine, const int64_t *) {
  Integers waits;
  for (size_t process = 0; process < engine->owners.size(); process++)
    for (auto [bound, cycles] : engine->accounts->waits[process])
      waits.insert(waits.end(), {int64_t(process), bound, cycles});
  return reply(engine, waits);
}

const int64_t *read_path(Engine *engine, const int64_t *values) {
  Integers path;
  int64_t end = engine->replay->tick;
  for (auto *stretch = engine->accounts->path(values[0]); stretch; stretch = stretch->earlier.get()) {
    path.insert(path.end(), {stretch->process, stretch->cause, (end - stretch->start) * engine->replay->grain});
    end = stretch->start;
  }
  return reply(engine, path);
}
}
