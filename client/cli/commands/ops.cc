#include "base/status_macros.h"
#include "base/table.h"
#include "client/cli/command.h"
#include "client/cli/op_schema.h"
#include "io/json.h"

namespace quantd::cli::commands {
namespace {

absl::Status DescribeOne(Invocation& invocation) {
  QUANTD_ASSIGN_OR_RETURN(const v1::OpSchema op,
                          FetchOp(invocation.connection, invocation.operands.front()));
  invocation.Print(OpJson(op), DescribeOp(op));
  return absl::OkStatus();
}

absl::Status Ops(Invocation& invocation) {
  if (!invocation.operands.empty()) return DescribeOne(invocation);
  QUANTD_ASSIGN_OR_RETURN(const std::vector<v1::OpSchema> schemas, invocation.connection.ListOps());
  Table table;
  for (const v1::OpSchema& op : schemas) table.Add({op.name(), op.summary()});
  invocation.Print(Json::Object({{"ops", Json::ArrayOf(schemas, OpJson)}}), table.ToString());
  return absl::OkStatus();
}

}  // namespace

extern constexpr Command ops = {
    .name = "ops",
    .usage = "[OP]",
    .summary = "List the operators, or describe one",
    .max_operands = 1,
    .run = Ops,
};

}  // namespace quantd::cli::commands
