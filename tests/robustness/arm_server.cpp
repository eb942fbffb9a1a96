// Runs the programs that on_arm.py writes to its input, so that testing needs no Python for Arm.
#include <cstdio>
#include <limits>
#include <utility>

#include "runtime/isa.h"
#include "runtime/program.h"

namespace pynet {
namespace {

void receive(void* to, std::size_t bytes) {
  if (std::fread(to, 1, bytes, stdin) != bytes) std::exit(0);  // the tests are over
}

template <class T = Index>
T number() {
  T value;
  receive(&value, sizeof value);
  return value;
}

template <class Read>
auto list(Read read) {
  std::vector<decltype(read())> items;
  for (Index left = number(); left > 0; --left) items.push_back(read());
  return items;
}

using Block = std::shared_ptr<Storage>;

Block block() {
  auto storage = std::make_shared<Storage>(number());
  receive(storage->data(), storage->bytes());
  return storage;
}

std::string text() {
  const Block letters = block();
  return reinterpret_cast<const char*>(letters->data());  // its slack is zeros
}

std::vector<Index> integers() { return list(number<>); }

Buffer buffer() {
  const auto place = static_cast<Place>(number());
  return {place,         number(), place == Place::storage ? block() : nullptr,
          number() != 0, number(), number()};
}

Port port() { return {number(), number() != 0, number() != 0}; }

Operand operand() { return {static_cast<int>(number()), number(), number(), number(), number()}; }

ZeroCopyOperand zero_copy_operand() {
  return {static_cast<int>(number()), number() != 0, number<std::size_t>(),
          static_cast<Type>(number()), number()};
}

Index instruction_count = 0;  // of the program that is being read

Instruction instruction() {
  auto parameters = std::make_unique<Parameters>();
  for (auto& entry : list([] { return std::pair{text(), integers()}; })) {
    parameters->values.insert(entry);
  }
  const std::string name = text();
  const auto type = static_cast<Type>(number());
  std::unique_ptr<Kernel> kernel(
      find_instruction_set("neon").make_kernel(name.c_str(), type, *parameters));
  return {std::move(parameters), std::move(kernel), list(operand), list(zero_copy_operand),
          instruction_count++,   number(),          number()};
}

Repeat repeat() { return {number<std::size_t>(), number<std::size_t>(), number(), number() != 0}; }

Loop loop() {
  const auto extent = number() ? std::optional(number()) : std::nullopt;
  return {extent,           number(),      number(),          number<double>(),
          number<double>(), number() != 0, list(instruction), list(repeat)};
}

Phase phase() { return list(loop); }

// Feeds arrive contiguous, so each row has one dimension.
Feed feed(std::vector<Block>& kept) {
  const auto array = [&] { return kept.emplace_back(block())->data(); };
  const auto kind = static_cast<char>(number());
  const auto item_bytes = static_cast<int>(number());
  const Index size = number(), row_stride = number();
  Feed result{array(), kind, item_bytes, row_stride, 1, {size}, {item_bytes}};
  if ((result.index_bytes = static_cast<int>(number()))) {
    result.starts = array();
    result.columns = array();
    result.stored = number();
  }
  return result;
}

void send(const void* from, std::size_t bytes) { std::fwrite(from, 1, bytes, stdout); }

void serve_one_run() {
  Program program;
  program.buffers = list(buffer);
  program.feeds = list(port);
  program.outputs = list(port);
  program.prologue = list(phase);
  program.step = list(phase);
  program.instruction_count = std::exchange(instruction_count, 0);
  program.parts = number();
  program.prologue_counts_rows = number();
  std::vector<Block> kept, results;
  const auto feeds = list([&] { return feed(kept); });
  const auto outputs = list([&] { return results.emplace_back(block())->data(); });
  const auto order = integers();
  const auto [position, threads, found] = program.run(
      {feeds.data(), outputs.data(), order.empty() ? nullptr : order.data(), number(), number(),
       number(), static_cast<int>(number()), std::numeric_limits<double>::infinity(), nullptr});

  const Index outcome[] = {position, threads, found.has_value()};
  const Fault fault = found.value_or(Fault{});
  send(outcome, sizeof outcome);
  send(&fault, sizeof fault);
  for (const Buffer& buffer : program.buffers) {
    if (buffer.written) results.push_back(buffer.storage);
  }
  for (const Block& result : results) send(result->data(), result->bytes());
  std::fflush(stdout);
}

}  // namespace
}  // namespace pynet

int main() {
  while (true) pynet::serve_one_run();
}
