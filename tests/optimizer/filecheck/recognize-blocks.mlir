// PASSES: recognize-blocks

// A product along the blocks reads them in place.
// CHECK-NOT: top.block_rows
// CHECK: top.block_matmul
func.func @main(%arg0: tensor<3x32xf32> {top.name = "x"}) -> (tensor<3x2xf32> {top.name = "out0"}) {
  %levels = "top.constant"() {value = dense<57> : tensor<2x16xui8>} : () -> tensor<2x16xui8>
  %scales = "top.constant"() {value = dense<[[0.5], [-2.0]]> : tensor<2x1xf32>} : () -> tensor<2x1xf32>
  %zeros = "top.constant"() {value = dense<3> : tensor<i8>} : () -> tensor<i8>
  %rows = "top.constant"() {value = dense<[0, 1]> : tensor<2xi64>} : () -> tensor<2xi64>
  %0 = "top.block_rows"(%levels, %scales, %zeros, %rows) {grid = array<i64: -8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7>} : (tensor<2x16xui8>, tensor<2x1xf32>, tensor<i8>, tensor<2xi64>) -> tensor<2x32xf32>
  %1 = "top.transpose"(%0) {perm = array<i64: 1, 0>} : (tensor<2x32xf32>) -> tensor<32x2xf32>
  %2 = "top.matmul"(%arg0, %1) : (tensor<3x32xf32>, tensor<32x2xf32>) -> tensor<3x2xf32>
  return %2 : tensor<3x2xf32>
}

// -----

// A product across the blocks gets them unpacked.
// CHECK-NOT: top.block_
// CHECK: top.matmul
func.func @main(%arg0: tensor<3x2xf32> {top.name = "x"}) -> (tensor<3x32xf32> {top.name = "out0"}) {
  %levels = "top.constant"() {value = dense<57> : tensor<2x16xui8>} : () -> tensor<2x16xui8>
  %scales = "top.constant"() {value = dense<[[0.5], [-2.0]]> : tensor<2x1xf32>} : () -> tensor<2x1xf32>
  %zeros = "top.constant"() {value = dense<3> : tensor<i8>} : () -> tensor<i8>
  %rows = "top.constant"() {value = dense<[0, 1]> : tensor<2xi64>} : () -> tensor<2xi64>
  %0 = "top.block_rows"(%levels, %scales, %zeros, %rows) {grid = array<i64: -8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7>} : (tensor<2x16xui8>, tensor<2x1xf32>, tensor<i8>, tensor<2xi64>) -> tensor<2x32xf32>
  %1 = "top.matmul"(%arg0, %0) : (tensor<3x2xf32>, tensor<2x32xf32>) -> tensor<3x32xf32>
  return %1 : tensor<3x32xf32>
}
