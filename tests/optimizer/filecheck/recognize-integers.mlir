// PASSES: recognize-integers, fold-constants

// a product of dequantized operands becomes one of integers
// CHECK: top.int_matmul
// CHECK-NOT: top.matmul
func.func @main(%x: tensor<3x2xui8> {top.name = "x"}) -> (tensor<3x2xf32> {top.name = "y"}) {
  %w = "top.constant"() {value = dense<[[1, -128], [127, 4]]> : tensor<2x2xi8>} : () -> tensor<2x2xi8>
  %zero = "top.constant"() {value = dense<7> : tensor<i32>} : () -> tensor<i32>
  %step = "top.constant"() {value = dense<0.5> : tensor<f32>} : () -> tensor<f32>
  %steps = "top.constant"() {value = dense<[0.25, 2.0]> : tensor<2xf32>} : () -> tensor<2xf32>
  %0 = "top.cast"(%x) {to = i32} : (tensor<3x2xui8>) -> tensor<3x2xi32>
  %1 = "top.sub"(%0, %zero) : (tensor<3x2xi32>, tensor<i32>) -> tensor<3x2xi32>
  %2 = "top.cast"(%1) {to = f32} : (tensor<3x2xi32>) -> tensor<3x2xf32>
  %3 = "top.mul"(%2, %step) : (tensor<3x2xf32>, tensor<f32>) -> tensor<3x2xf32>
  %4 = "top.cast"(%w) {to = i32} : (tensor<2x2xi8>) -> tensor<2x2xi32>
  %5 = "top.cast"(%4) {to = f32} : (tensor<2x2xi32>) -> tensor<2x2xf32>
  %6 = "top.mul"(%5, %steps) : (tensor<2x2xf32>, tensor<2xf32>) -> tensor<2x2xf32>
  %7 = "top.matmul"(%3, %6) : (tensor<3x2xf32>, tensor<2x2xf32>) -> tensor<3x2xf32>
  return %7 : tensor<3x2xf32>
}

// -----

// keeps one whose weights have a scale for each input
// CHECK-NOT: top.int_matmul
// CHECK: top.matmul
func.func @main(%x: tensor<3x2xui8> {top.name = "x"}) -> (tensor<3x2xf32> {top.name = "y"}) {
  %w = "top.constant"() {value = dense<[[1, -128], [127, 4]]> : tensor<2x2xi8>} : () -> tensor<2x2xi8>
  %step = "top.constant"() {value = dense<0.5> : tensor<f32>} : () -> tensor<f32>
  %steps = "top.constant"() {value = dense<[[0.25], [2.0]]> : tensor<2x1xf32>} : () -> tensor<2x1xf32>
  %0 = "top.cast"(%x) {to = i32} : (tensor<3x2xui8>) -> tensor<3x2xi32>
  %2 = "top.cast"(%0) {to = f32} : (tensor<3x2xi32>) -> tensor<3x2xf32>
  %3 = "top.mul"(%2, %step) : (tensor<3x2xf32>, tensor<f32>) -> tensor<3x2xf32>
  %4 = "top.cast"(%w) {to = i32} : (tensor<2x2xi8>) -> tensor<2x2xi32>
  %5 = "top.cast"(%4) {to = f32} : (tensor<2x2xi32>) -> tensor<2x2xf32>
  %6 = "top.mul"(%5, %steps) : (tensor<2x2xf32>, tensor<2x1xf32>) -> tensor<2x2xf32>
  %7 = "top.matmul"(%3, %6) : (tensor<3x2xf32>, tensor<2x2xf32>) -> tensor<3x2xf32>
  return %7 : tensor<3x2xf32>
}
